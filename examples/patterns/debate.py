"""Two advocates argue over a design, and a judge records the decision.

stretto run examples/patterns/debate.py "Should a team of six split its web app into microservices?"
"""

from stretto import Agent, Debate
from stretto.patterns.debate import DebateResult

optimist = Agent("optimist", instructions="Argue, in one paragraph, for the change.")
sceptic = Agent("sceptic", instructions="Argue, in one paragraph, against the change.")


def with_record(proposal: str, result: DebateResult) -> str:
    decision = result.rounds[-1].judgement
    return f"{proposal}\n\nWhy: {decision.reasons}\nCost: {decision.trade_offs}\nReverse if: {decision.reverse_if}"


main = Debate([optimist, sceptic], extract=with_record)
