# Review BASE..HEAD once. This is the flow behind `stretto review`.
flows:
  main:
    review: {}
