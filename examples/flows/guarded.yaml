# Guardrails around a whole flow.
agents:
  helper: Answer the customer's question.
flows:
  main:
    guarded:
      flow: helper
      input_guardrails: [{expression: input | length < 4000, name: not_too_long}]
      output_guardrails: [{expression: "'guarantee' not in input | lower", name: no_promises}]
      handoff: quarantine
