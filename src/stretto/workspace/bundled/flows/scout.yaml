# Locate the code that a question concerns, then explain it. Changes nothing.
flows:
  main:
    sequential:
      steps: [recon, analyst]
      with_history: true
