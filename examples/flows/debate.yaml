# Two advocates argue, and a judge records the decision.
agents:
  builder: Argue for building it ourselves.
  buyer: Argue for buying it.
  judge: Decide on the arguments alone.
flows:
  main:
    debate: {advocates: [builder, buyer], judge: judge, max_rounds: 2}
