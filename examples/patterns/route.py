"""A support ticket goes to the one agent that suits it.

stretto run examples/patterns/route.py "I was charged twice this month"
"""

from stretto import Agent, Route

billing = Agent("billing", description="Charges, invoices and refunds", instructions="Help with the payment problem.")
technical = Agent("technical", description="Crashes and errors", instructions="Give steps to fix the fault.")
general = Agent("general", instructions="Answer briefly, or ask what the customer needs.")

main = Route(Agent("router"), [billing, technical], fallback=general)
