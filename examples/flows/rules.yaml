# Rules fire agents as their conditions turn true.
inputs:
  log: str
  errors: {type: int, default: 5}
agents:
  debugger: Find what these errors have in common.
  notifier: Write a two-line notice for the team.
flows:
  main:
    rules:
      derive: {serious: errors > 3}
      rules:
        - {when: serious, flow: debugger, input: "{{ log }}", produces: [diagnosis], priority: 10}
        - {when: diagnosis, flow: notifier, input: "{{ diagnosis }}", produces: [notice]}
