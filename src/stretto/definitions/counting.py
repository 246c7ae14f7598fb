"""The most model calls that a flow can make."""

from __future__ import annotations

from functools import cache

from ..agents.agent import Agent
from ..agents.toolcalls import MAX_TOOL_CALLS
from ..agents.tools import Tool
from ..core import AnyFlow, Flow, FlowFunction
from ..core.references import Reference
from ..patterns.each import Each
from ..patterns.options import Count, largest, total
from .kinds import is_harmless


def most_calls(flow: AnyFlow) -> int | None:
    """An upper bound on the model calls of one run, or `None` where that depends on the input or on Python code.

    Retries of a failed request, and calls that a step or a tool makes by itself, are not counted. A pattern that calls
    a flow more than once says so in a method `max_calls(count)`; without one, each flow in it counts once.
    """

    @cache
    def count(flow: AnyFlow) -> int | None:
        calls: int | None
        if max_calls := getattr(flow, "max_calls", None):
            calls = max_calls(count)
        elif isinstance(flow, Agent):
            calls = _of_agent(flow, count)
        elif _is_opaque(flow):
            calls = None
        else:
            calls = total(*map(count, flow.children))
        limit = flow.budget.calls if flow.budget else None
        return min((bound for bound in (calls, limit) if bound is not None), default=None)

    return count(flow)


def _is_opaque(flow: AnyFlow) -> bool:
    """Whether its fields do not show what it calls, as with another framework's agent, or how often."""
    if isinstance(flow, FlowFunction | Reference) or (isinstance(flow, Each) and isinstance(flow.flow, Flow)):
        return True
    return not (flow.children or isinstance(flow, Tool) or is_harmless(type(flow)))


def _of_agent(agent: Agent, count: Count) -> int | None:
    if any(hasattr(model, "respond") for model in (agent.model, *agent.fallback)):  # such a model is a flow itself
        return None
    once = (agent.instructions, *agent.input_guardrails, *agent.output_guardrails)
    around = total(*(count(flow) for flow in once if isinstance(flow, Flow)))
    if tools := [count(tool) for tool in agent.tools if isinstance(tool, Flow)]:
        return total(around, agent.max_steps, total(largest(tools), times=(agent.max_steps - 1) * MAX_TOOL_CALLS))
    repairs = agent.max_repairs if agent.output is not str or agent.parse or agent.validators else 0
    return total(around, min(1 + repairs, agent.max_steps))
