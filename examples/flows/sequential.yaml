# Named inputs, a typed output, templates and a condition.
#   stretto run examples/flows/sequential.yaml --set topic=WASM --set length=long
inputs:
  topic: {type: str, description: What to write about.}
  length: {type: short | long, default: short}
budget: {calls: 10}
agents:
  researcher: List the five most important facts about the topic.
  writer:
    instructions: Write clearly, from the notes alone.
    output: {title: str, body: str}
flows:
  main:
    sequential:
      - {flow: researcher, transform: "{{ inputs.topic }}"}
      - flow: {agent: {name: historian, instructions: Add the history behind these facts to them.}}
        when: inputs.length == "long"
      - {flow: writer, transform: "Write a {{ inputs.length }} article.\n\n{{ previous }}"}
      - template: "# {{ title }}\n\n{{ body }}"
