# A template names the next agent, and only validated data is handed on.
agents:
  extractor: {instructions: Extract the order., output: {item: str, quantity: int}}
  confirmer: Write a one-line confirmation of the order.
flows:
  main:
    relay:
      agents: [extractor, confirmer]
      router: "{{ ['extractor', 'confirmer', 'done'][history | length] }}"
