# No model is called until the probe's output matches. This file needs `stretto trust`.
flows:
  main:
    monitor:
      probe: {command: [git, status, --short, --branch]}
      trigger: '\?\? '
      interval: 30
      max_checks: 6
      on_exhausted: accept_last
      reactor: {agent: {name: tidier, instructions: Say which untracked files belong in .gitignore.}}
