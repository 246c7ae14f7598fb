# Make a change, and revise it until the project's tests and then a critic pass it.
# STRETTO_CHECK names the command, if the project's usual one is not the right one.
flows:
  main:
    reflect:
      producer: operator
      critics: [redteam]
      check: {project_tests: {}}
      max_iterations: 3
