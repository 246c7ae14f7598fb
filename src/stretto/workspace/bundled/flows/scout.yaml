flows:
  main:
    sequential:
      description: Locates the code that a question concerns, then explains it. Changes nothing.
      steps: [recon, analyst]
      with_history: true
