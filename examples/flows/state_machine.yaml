# A conversation that survives restarts. The agent's typed event picks the transition.
agents:
  intake: Find out whether the customer wants a refund.
  refunder: Explain how the refund works.
flows:
  main:
    state_machine:
      initial: intake
      terminal: [closed]
      states:
        intake: {flow: intake, transitions: {refund: refund, other: closed}}
        refund: {flow: refunder, wait: true, transitions: {continue: closed}}
        closed: {}
