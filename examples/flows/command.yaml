# A program's output goes to an agent. This file needs `stretto trust`.
agents:
  summarizer: Write release notes from these commits.
flows:
  main:
    sequential:
      - command: [git, log, --oneline, -20]
      - summarizer
