"""Running the tool calls that a model makes."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ..core.concurrency import MAX_CONCURRENT, Call, gather
from ..core.errors import FlowTimeout, NotRecordable, Stalled, suggest
from ..core.model import Message, ToolCall
from ..core.result import Result
from ..core.signature import Named
from ..core.values import as_text, digest, plain
from .handoff import Screen
from .tools import Tool, can_write

STALL_LIMIT = 3
"""How often an agent may get the same results from the same tool calls, with nothing new in between."""
MAX_TOOL_CALLS = 64
"""In one turn. Further ones are not run, and the model is told so."""


class Toolbox:
    """The tools of one call of an agent, and what it has done with them so far."""

    def __init__(self, tools: Mapping[str, Tool], screen: Screen) -> None:
        self._tools, self._screen = tools, screen
        self._rounds: dict[object, int] = {}
        self._in_doubt: set[str] = set()

    async def use(self, calls: Sequence[ToolCall]) -> list[Message]:
        """A message for each call: its result, or an error that the model can act on."""
        plans = [self._plan(call, number) for number, call in enumerate(calls)]
        valid = [plan for plan in plans if isinstance(plan, Call)]
        if len(valid) == 1:
            results = iter([await valid[0].flow.attempt(valid[0].input)])
        else:
            limit = 1 if any(can_write(call.flow) for call in valid) else MAX_CONCURRENT
            results = iter(await gather(valid, max_concurrent=limit, fail_fast=False))
        reports = [self._report(p, next(results)) if isinstance(p, Call) else (f"Error: {p}", True) for p in plans]
        texts = self._screen.tool_results([text for text, _ in reports])
        return [
            Message("tool", text, tool_call_id=call.id, is_error=failed)
            for call, text, (_, failed) in zip(calls, texts, reports, strict=True)
        ]

    def _plan(self, call: ToolCall, number: int) -> Call | str:
        """The call to make, or what to tell the model instead."""
        if number >= MAX_TOOL_CALLS:
            return f"not run, because a turn may have at most {MAX_TOOL_CALLS} tool calls."
        if (tool := self._tools.get(call.name)) is None:
            return f'there is no tool "{call.name}". {suggest(call.name, self._tools)}'
        try:
            arguments = plain(json.loads(call.arguments))
        except (ValueError, RecursionError, NotRecordable) as error:
            return f"the arguments are not JSON ({error})."
        if not isinstance(arguments, dict):
            return "the arguments must be a JSON object."
        if self._in_doubt and digest([tool.name, arguments]) in self._in_doubt:
            tool = tool.replace(needs_approval=True)
        return Call(tool, Named(arguments))

    def _report(self, call: Call, result: Result[Any]) -> tuple[str, bool]:
        if not result.error:
            return as_text(result.output), False
        if isinstance(result.error, FlowTimeout) and not getattr(call.flow, "idempotent", True):
            self._in_doubt.add(digest([call.flow.name, call.input]))
            return f"Error: {result.error.message}, and may or may not have taken effect.", True
        return f"Error: {result.error.message}", True

    def check_progress(self, calls: Sequence[ToolCall], answers: Sequence[Message]) -> None:
        """Count a turn's exchange, and raise `Stalled` if the agent is going in circles."""
        rounds = self._rounds
        exchange = tuple((call.name, call.arguments, answer.text) for call, answer in zip(calls, answers, strict=True))
        if exchange not in rounds:
            rounds.update(dict.fromkeys(rounds, 1))
        rounds[exchange] = rounds.get(exchange, 0) + 1
        if rounds[exchange] >= STALL_LIMIT:
            message = (
                f"the model called {calls[0].name} {STALL_LIMIT} times with the same arguments and the same result"
            )
            raise Stalled(message, fix="Make the tool's result or the instructions say what to do next.")
