flows:
  main:
    orchestrate:
      description: Splits a codebase into areas, explores them side by side, and merges the reports. Changes nothing.
      planner: commander
      worker: recon
      synthesizer: debrief
