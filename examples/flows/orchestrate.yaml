# Plan, work side by side, merge, and verify. The synthesizer is the bundled one.
agents:
  planner: Split the task into independent parts.
  worker: Do your part, briefly.
  verifier: Check that the answer covers the whole task.
flows:
  main:
    orchestrate: {planner: planner, worker: worker, verify: verifier, max_subtasks: 4}
