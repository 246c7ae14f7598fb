# The writer revises until the check and the critic pass the draft.
agents:
  writer: Write a product description of under 600 characters.
  critic: Judge whether the description is specific and true to the task.
flows:
  main:
    reflect:
      producer: writer
      check: {expression: input | length < 600, name: short}
      critics: [critic]
      threshold: 0.8
      max_iterations: 3
