"""Triage gives typed data, and plain code decides who is next.

stretto run examples/patterns/relay.py "My app crashes when I upload a file over 10 MB"
"""

from typing import Any, Literal

from pydantic import BaseModel

from stretto import Agent, Node, Relay, Result


class Triage(BaseModel):
    category: Literal["billing", "technical", "general"]


class Diagnosis(BaseModel):
    diagnosis: str
    steps: list[str]


triage = Agent("triage", instructions="Classify the request.", output=Triage)
technical = Agent("technical", instructions="Diagnose the fault.", output=Diagnosis)


def router(last: Result[Any] | None) -> str:
    if last is None:
        return "triage"
    return "technical" if last.name == "triage" and last.output.category == "technical" else "done"


main = Relay(
    [triage, Node(technical, transform="Request: {{ input }}\nTriage: {{ previous }}")], router=router, max_turns=5
)
