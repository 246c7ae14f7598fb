# The backup starts only if the first is slow, or its answer is not accepted.
agents:
  quick: {instructions: Answer briefly., model: fast}
  thorough: {instructions: Answer with care., model: capable}
flows:
  main:
    race: [quick, thorough]
    stagger: 5
    accept: output | length > 3
