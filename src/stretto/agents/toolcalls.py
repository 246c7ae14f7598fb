"""Running the tool calls of one model turn."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ..core.concurrency import MAX_CONCURRENT, Call, gather
from ..core.errors import NotRecordable, Stalled, suggest
from ..core.model import Message, ToolCall
from ..core.result import Result
from ..core.signature import Named
from ..core.values import as_text, plain
from .handoff import Screen
from .tools import Tool, can_write

STALL_LIMIT = 3
"""How often an agent may get the same results from the same tool calls, with nothing new in between."""
MAX_TOOL_CALLS = 64
"""In one turn. Further ones are not run, and the model is told so."""


async def use_tools(calls: Sequence[ToolCall], tools: Mapping[str, Tool], screen: Screen) -> list[Message]:
    """A message for each call: its result, or an error that the model can act on."""
    plans = [_plan(call, number, tools) for number, call in enumerate(calls)]
    valid = [plan for plan in plans if isinstance(plan, Call)]
    if len(valid) == 1:
        results = iter([await valid[0].flow.attempt(valid[0].input)])
    else:
        limit = 1 if any(can_write(call.flow) for call in valid) else MAX_CONCURRENT
        results = iter(await gather(valid, max_concurrent=limit, fail_fast=False))
    reports = [_report(next(results)) if isinstance(plan, Call) else (f"Error: {plan}", True) for plan in plans]
    texts = screen.tool_results([text for text, _ in reports])
    return [
        Message("tool", text, tool_call_id=call.id, is_error=failed)
        for call, text, (_, failed) in zip(calls, texts, reports, strict=True)
    ]


def _plan(call: ToolCall, number: int, tools: Mapping[str, Tool]) -> Call | str:
    """The call to make, or what to tell the model instead."""
    if number >= MAX_TOOL_CALLS:
        return f"not run, because a turn may have at most {MAX_TOOL_CALLS} tool calls."
    if (tool := tools.get(call.name)) is None:
        return f'there is no tool "{call.name}". {suggest(call.name, tools)}'
    try:
        arguments = json.loads(call.arguments)
    except (ValueError, RecursionError) as error:
        return f"the arguments are not JSON ({error})."
    if not isinstance(arguments, dict):
        return "the arguments must be a JSON object."
    try:
        return Call(tool, Named(plain(arguments)))
    except NotRecordable:
        return "the arguments are nested too deeply."


def _report(result: Result[Any]) -> tuple[str, bool]:
    return (f"Error: {result.error.message}", True) if result.error else (as_text(result.output), False)


def check_progress(rounds: dict[object, int], calls: Sequence[ToolCall], answers: Sequence[Message]) -> None:
    """Count a turn's exchange in `rounds`, and raise `Stalled` if the agent is going in circles."""
    exchange = tuple((call.name, call.arguments, answer.text) for call, answer in zip(calls, answers, strict=True))
    if exchange not in rounds:
        rounds.update(dict.fromkeys(rounds, 1))
    rounds[exchange] = rounds.get(exchange, 0) + 1
    if rounds[exchange] >= STALL_LIMIT:
        message = f"the model called {calls[0].name} {STALL_LIMIT} times with the same arguments and the same result"
        raise Stalled(message, fix="Make the tool's result or the instructions say what to do next.")
