# Two writers, each on a branch and in a worktree of its own. This file needs `stretto trust`.
agents:
  coder: {instructions: Make the change in the code., tools: [read, find, grep, edit, write]}
  documenter: {use: coder, instructions: Describe the change in the documentation.}
flows:
  main:
    worktree:
      writers: [coder, documenter]
      check: {command: [git, diff, --check, HEAD~1]}
      reviewer: redteam
