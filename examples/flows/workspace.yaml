# An agent works in one folder and may run the tests unasked, which then check its work. This file needs `stretto trust`.
flows:
  main:
    workspace:
      directory: .
      allow: [pytest]
      flow:
        reflect: {producer: operator, check: {project_tests: {}}, max_iterations: 3}
