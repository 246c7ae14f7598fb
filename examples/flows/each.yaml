# A model decides how many questions there are, and the budget bounds the cost.
agents:
  asker: {instructions: Split the topic into up to five questions., output: "list[str]"}
  answerer: Answer in two sentences.
flows:
  main:
    sequential:
      - asker
      - each: {flow: answerer, max_concurrent: 3, merge: concat_results}
    budget: {calls: 10}
