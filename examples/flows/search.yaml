# Generate, score, keep the best two, and improve them.
agents:
  namer: {instructions: Suggest one name for the product., temperature: 1}
  scorer: Score the name for how well it is remembered.
flows:
  main:
    search: {generator: namer, scorer: scorer, candidates: 4, beam_width: 2, target: 0.9}
