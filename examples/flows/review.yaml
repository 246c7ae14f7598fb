# Review a change, with a standards reviewer of your own. This file needs `stretto trust`.
#   stretto run examples/flows/review.yaml main..HEAD
agents:
  stickler: {use: overwatch, instructions: Report only faults that a user of the code would notice.}
flows:
  main:
    review: {standards: stickler}
