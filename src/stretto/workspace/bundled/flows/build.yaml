# STRETTO_CHECK names the command, if the project's usual one is not the right one.
flows:
  main:
    reflect:
      description: Makes a change, and revises it until the project's tests and then a critic pass it.
      producer: operator
      critics: [redteam]
      check: {project_tests: {}}
      max_iterations: 3
