# The order follows from what each node requires and produces.
agents:
  researcher: Find the facts.
  writer: Write the article, and heed any feedback.
  reviewer: {instructions: Review the draft., output: {approved: bool, feedback: str}}
flows:
  main:
    goal:
      nodes:
        research: {flow: researcher, requires: [topic], produces: [findings]}
        write: {flow: writer, requires: [findings], uses: [feedback], produces: [draft], allow_rerun: true}
        review: {flow: reviewer, requires: [draft], produces: [approved, feedback], allow_rerun: true}
      when: approved
      max_steps: 8
      relaxation:
        - {after_stall_steps: 2, accept_partial: true}
      extract: {expression: draft}
