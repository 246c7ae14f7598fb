# The router sees the descriptions. Here it is left out, so the bundled controller routes.
agents:
  billing: {description: "Invoices, charges and refunds.", instructions: Help with the bill.}
  technical: {description: Faults and outages., instructions: Help with the fault.}
  general: {description: Anything else., instructions: Help as best you can.}
flows:
  main:
    route: {candidates: [billing, technical], fallback: general}
