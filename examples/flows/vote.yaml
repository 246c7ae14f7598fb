# Up to five ballots. No more are bought once the outcome is decided.
agents:
  classifier: {instructions: Classify the review., output: positive | neutral | negative, temperature: 0.8}
flows:
  main:
    vote: {voters: classifier, count: 5}
