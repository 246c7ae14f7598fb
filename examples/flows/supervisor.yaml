# The manager hands out jobs until it can answer.
agents:
  manager: Get the task done with as few jobs as you can.
  researcher: {description: Finds facts in the project's files., tools: [read, find, grep], max_steps: 8}
  writer: {description: Turns notes into prose.}
flows:
  main:
    supervisor: {manager: manager, workers: [researcher, writer], max_rounds: 4}
