# Three views of one proposal. Two are enough, and an editor joins them.
agents:
  lawyer: Name the legal risks.
  engineer: Name the technical risks.
  accountant: Name the financial risks.
  editor: Join these into one list, worst first.
flows:
  main:
    parallel: [lawyer, engineer, accountant]
    min_success: 2
    merge: editor
