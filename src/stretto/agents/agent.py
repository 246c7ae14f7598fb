"""`Agent`: a model, its instructions, and the loop in which it uses tools."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

from typing_extensions import TypeVar

from ..core.concurrency import MAX_CONCURRENT, Call, gather
from ..core.effects import blame, configure
from ..core.errors import InvalidOutput, LimitExceeded, Stalled, suggest
from ..core.fingerprint import tuning
from ..core.flow import AnyFlow, Flow
from ..core.frame import Frame, here
from ..core.functions import FlowLike, Step
from ..core.limiter import Limiter, Seat
from ..core.model import Guarantee, Message, Model, Reply, Request, ToolCall
from ..core.result import Result
from ..core.signature import Named
from ..core.values import as_text
from ..models.calling import complete
from .guardrails import as_guardrails, guarded
from .handoff import Handoff, Screen
from .inputs import opening
from .output import Output
from .tools import Tool, Toolset, as_tool, can_write, opened

Out = TypeVar("Out", default=str, covariant=True)
STALL_LIMIT = 3
"""How often an agent may get the same results from the same tool calls, with nothing new in between."""
MAX_TOOL_CALLS = 64
"""In one turn. Further ones are not run, and the model is told so."""
EVIDENCE = "Back each claim with evidence, such as a quote or a file and line. Say so where you have none."


@dataclass(eq=False, repr=False, kw_only=True)
class AgentResult(Result[Out]):
    messages: Sequence[Message] = ()
    """The conversation, without the instructions. Add the user's next message and run the agent on it to chat."""
    guarantee: Guarantee | None = None
    """How a typed output came about. Whichever it was, the output has been validated here."""


@dataclass(frozen=True, eq=False, repr=False)
class Agent(Flow[Any, Out, AgentResult[Out]]):
    """Asks a model, runs the tools it calls, and goes on until it gives a valid answer.

    The input is text, JSON-able data, `File` parts or a list of messages. A tool that fails is reported to the model.
    """

    name: str = ""
    _: KW_ONLY
    model: Model | str | None = None
    instructions: str | FlowLike = ""
    """Text, or a function that gives it. The function may take the input and a `RunContext`, and is recorded."""
    tools: Sequence[FlowLike] = ()
    output: type[Out] | Mapping[str, Any] | Any = str
    """Any type that pydantic can describe, or a JSON Schema."""
    parse: Callable[[str], Any] | None = None
    """Reads the reply in place of the JSON reader. A `ValueError` goes back to the model."""
    validators: Sequence[Callable[[Any], Any]] = ()
    """Each gets the output and may return a new one. A `ValueError` goes back to the model."""
    max_repairs: int = tuning(2)
    max_steps: int = tuning(25)
    """The most model turns in one call, repairs included."""
    temperature: float | None = None
    max_tokens: int | None = tuning(None)
    reasoning: str | int | None = None
    options: Mapping[str, Any] | None = None
    """Provider options, merged into each request's body."""
    fallback: Sequence[Model | str] = tuning(())
    max_concurrent: int | None = tuning(None)
    """Holds across all uses of this agent in the process."""
    input_guardrails: Sequence[FlowLike] = ()
    output_guardrails: Sequence[FlowLike] = ()
    handoff: Handoff = Handoff()
    return_contract: str = ""
    """What the answer must contain."""
    require_evidence: bool = False
    capabilities: Sequence[str] = ()
    _limiter: Limiter | None = field(default=None, compare=False)  # a field, so that copies of the agent share it

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("tools", "validators", "fallback", "input_guardrails", "output_guardrails", "capabilities"):
            given = getattr(self, name)
            self._require(isinstance(given, list | tuple), f"{name} is not a list", f"Write {name}=[...].")
            self._set(**{name: tuple(given)})
        for model in (self.model, *self.fallback):
            usable = model is None or isinstance(model, str) or hasattr(model, "complete")
            self._require(usable, f"{model!r:.60} is not a model", 'Use a string such as "openai:gpt-5-mini".')
        for name, least in (("max_repairs", 0), ("max_steps", 1), ("max_tokens", 1), ("max_concurrent", 1)):
            self._count(name, least)
        self._set(tools=tuple(map(as_tool, self.tools)))
        self._set(input_guardrails=as_guardrails(self.input_guardrails))
        self._set(output_guardrails=as_guardrails(self.output_guardrails))
        if not isinstance(self.instructions, str | Flow):
            self._set(instructions=Step(self.instructions, name="instructions", idempotent=True))
        if (self._limiter and self._limiter.size) != self.max_concurrent:
            self._set(_limiter=self.max_concurrent and Limiter(self.max_concurrent))
        self._require(len(self._tools) == len(self.tools), "two of its tools have one name", "Rename one of them.")
        # These raise a DefinitionError now, rather than in the middle of a run.
        _ = self._output, self._specs, self._standing_orders, self._writes, self.outline

    @property
    def output_type(self) -> Any:
        return Any if isinstance(self.output, Mapping) else self.output

    @cached_property
    def _tools(self) -> dict[str, Tool]:
        return {tool.name: tool for tool in map(as_tool, self.tools)}

    @cached_property
    def _specs(self) -> tuple[Any, ...]:
        return tuple(tool.spec for tool in self._tools.values() if not isinstance(tool, Toolset))

    @cached_property
    def _output(self) -> Output | None:
        return None if self.output is str else Output(self.output)

    @cached_property
    def _writes(self) -> bool:
        return any(can_write(tool, unasked=True) for tool in self._tools.values())

    @cached_property
    def _standing_orders(self) -> str:
        contract = self.return_contract and f"Your answer must contain: {self.return_contract}"
        orders = contract, EVIDENCE if self.require_evidence else "", self._output and self._output.instruction
        return "".join(f"\n\n{order}" for order in orders if order)

    async def execute(self, input: Any) -> AgentResult[Out]:
        if len(self._specs) < len(self.tools):  # some are toolsets
            async with opened(self._tools.values()) as tools:
                return await self.replace(tools=tools).execute(input)
        frame = here()
        if self.input_guardrails:
            input = await guarded(input, self.input_guardrails, "input")
        if self.output_guardrails:
            configure(stream=False)  # nothing may be shown before the guardrails have seen it
        seat = Seat(self._limiter, frame.settings.get("seats", ())) if self._limiter else None
        if seat:
            configure(seats=(*frame.settings.get("seats", ()), seat))
        try:
            return await self._converse(input, frame, seat)
        finally:
            if seat:
                seat.leave()

    async def _converse(self, input: Any, frame: Frame, seat: Seat | None) -> AgentResult[Out]:
        instructions: Any = self.instructions
        system = (instructions if isinstance(instructions, str) else await instructions(input)) + self._standing_orders
        preamble = [Message("system", system.lstrip())] if system else []
        screen = Screen(frame, self.handoff, self._writes)
        messages = opening(input, screen)
        result: AgentResult[Any] = AgentResult(messages=messages)
        frame.draft = result
        repairs, rounds = 0, dict[object, int]()
        for turn in range(1, self.max_steps + 1):
            reply = await self._ask([*preamble, *messages], seat)
            if calls := reply.message.tool_calls:
                if turn == self.max_steps:
                    break
                answers = await self._use_tools(calls, screen)
                messages += reply.message, *answers  # together, so that no call is ever without its result
                _check_progress(rounds, calls, answers)
                continue
            try:
                output = self._read(reply.message.text)
            except ValueError as problem:
                if (repairs := repairs + 1) > self.max_repairs or turn == self.max_steps:
                    blame()
                    fix = "Use a stronger model or a simpler output, or raise max_repairs."
                    raise InvalidOutput(f"the answer is not valid: {problem}", fix=fix) from None
                messages += reply.message, Message("user", f"That answer is not valid: {problem}. Answer again.")
                continue
            result.best = await guarded(output, self.output_guardrails, "output") if self.output_guardrails else output
            messages.append(reply.message if result.best is output else Message("assistant", as_text(result.best)))
            result.guarantee = reply.guarantee if self._output else None
            return result
        fix = "Raise max_steps and resume, or narrow the task."
        raise LimitExceeded(f"there is still no answer after max_steps={self.max_steps} turns", fix=fix)

    async def _ask(self, messages: list[Message], seat: Seat | None) -> Reply:
        schema = self._output.schema if self._output else None
        request = Request(
            messages, self._specs, schema, self.temperature, self.max_tokens, self.reasoning, self.options
        )
        if seat is None:
            return await complete(request, self.model, self.fallback)
        async with seat:
            return await complete(request, self.model, self.fallback)

    def _read(self, text: str) -> Any:
        output = self.parse(text) if self.parse else self._output.read(text) if self._output else text
        for validate in self.validators:
            if (checked := validate(output)) is False:
                raise ValueError(f"it fails the check {getattr(validate, '__name__', '')}")
            output = output if checked is None or checked is True else checked
        return output

    async def _use_tools(self, calls: Sequence[ToolCall], screen: Screen) -> list[Message]:
        plans = [self._plan(call, number) for number, call in enumerate(calls)]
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

    def _plan(self, call: ToolCall, number: int) -> Call | str:
        """The call to make, or what to tell the model instead."""
        if number >= MAX_TOOL_CALLS:
            return f"not run, because a turn may have at most {MAX_TOOL_CALLS} tool calls."
        tool: AnyFlow | None = self._tools.get(call.name)
        if tool is None:
            return f'there is no tool "{call.name}". {suggest(call.name, self._tools)}'
        try:
            arguments = json.loads(call.arguments)
        except (ValueError, RecursionError) as error:
            return f"the arguments are not JSON ({error})."
        return Call(tool, Named(arguments)) if isinstance(arguments, dict) else "the arguments must be a JSON object."


def _report(result: Result[Any]) -> tuple[str, bool]:
    return (f"Error: {result.error.message}", True) if result.error else (as_text(result.output), False)


def _check_progress(rounds: dict[object, int], calls: Sequence[ToolCall], answers: Sequence[Message]) -> None:
    exchange = tuple((call.name, call.arguments, answer.text) for call, answer in zip(calls, answers, strict=True))
    if exchange not in rounds:
        rounds.update(dict.fromkeys(rounds, 1))
    rounds[exchange] = rounds.get(exchange, 0) + 1
    if rounds[exchange] >= STALL_LIMIT:
        message = f"the model called {calls[0].name} {STALL_LIMIT} times with the same arguments and the same result"
        raise Stalled(message, fix="Make the tool's result or the instructions say what to do next.")
