# A person answers one question, and approves the result.
agents:
  writer: Write the announcement.
flows:
  main:
    sequential:
      - ask: Who is the audience?
      - {flow: writer, transform: "{{ input }}\n\nAudience: {{ previous }}"}
      - approval: {question: Publish this?, expires_in: 86400}
