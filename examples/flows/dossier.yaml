# Every quote in the report is checked against its source. A source is a text or a flow.
flows:
  main:
    dossier:
      sources:
        runbook: The queue is drained before every deploy.
        incident: The queue held 4,000 jobs when the deploy began.
