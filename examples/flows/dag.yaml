# Each node starts as soon as its own dependencies have ended.
agents:
  triage: {instructions: Classify the incident., output: {summary: str, urgent: bool}}
  analyst: Give the likely cause.
  pager: Write a one-line page for the engineer on call.
  reporter: Write the incident report.
flows:
  main:
    dag:
      nodes:
        triage: triage
        cause: {flow: analyst, deps: [triage]}
        page: {flow: pager, deps: [triage], when: outputs.triage.urgent}
        report: {flow: reporter, deps: [cause, page]}
