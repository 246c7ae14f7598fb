"""Triage a ticket, then let rules decide who answers it and whether anyone is woken up.

stretto run examples/patterns/rules.py "Checkout has been down for all 300 of our users since 9:00."
"""

from typing import Literal

from pydantic import BaseModel

from stretto import Agent, Rule, Rules
from stretto.patterns.rules import capability_route, derived_constraint


class Triage(BaseModel):
    area: Literal["billing", "technical"]
    users_affected: int
    blocking: bool


triage = Agent("triage", instructions="Classify the support ticket.", output=Triage)
pager = Agent("pager", instructions="Write a one-line page for the engineer on call.")
specialists = [
    Agent("accountant", instructions="Answer the billing ticket.", capabilities=["billing"]),
    Agent("engineer", instructions="Answer the technical ticket.", capabilities=["technical"]),
]

main = Rules(
    [
        Rule("input", triage, input="{{ input }}", produces=["area", "users_affected", "blocking"]),
        capability_route(specialists, "area", "{{ input }}", produces=["answer"]),
        derived_constraint("impact", lambda n: n >= 100, pager, "{{ input }}", produces=["page"], priority=10),
    ],
    derive={"impact": "users_affected if blocking else 0"},
    extract=lambda facts: {"answer": facts["answer"], "page": facts["page"]},
)
