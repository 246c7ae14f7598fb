"""Up to nine ballots on a bug's severity, and no more than it takes to be sure.

stretto run examples/patterns/vote.py "Checkout fails for every customer who pays by card"
"""

from typing import Literal

from stretto import Agent, Vote

rater = Agent("rater", instructions="Rate how severe the bug is.", output=Literal["low", "medium", "high"])
lead = Agent("lead", instructions="When in doubt, take the more severe rating.")

main = Vote(rater, count=9, confidence=0.95, aggregator=lead)
