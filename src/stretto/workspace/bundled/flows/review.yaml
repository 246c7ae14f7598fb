flows:
  main:
    review:
      description: Reviews the change BASE..HEAD once, and says CLEAN, FINDINGS or PARTIAL. Changes nothing.
