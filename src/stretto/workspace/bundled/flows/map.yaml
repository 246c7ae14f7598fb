# Split a codebase into areas, explore them side by side, and merge the reports. Changes nothing.
flows:
  main:
    orchestrate:
      planner: commander
      worker: recon
      synthesizer: debrief
