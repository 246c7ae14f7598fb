"""Asking any flow for a typed decision. Every verdict, route, score and plan is read here.

decision = await decide(router, choice(("billing", "technical")), Brief({"request": text}, "Pick one.", "request"))
name = decision.require()
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from operator import attrgetter
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from ..agents.agent import Agent, AgentResult
from ..agents.output import read_json, without_thinking
from ..core import (
    MAX_CONCURRENT,
    AnyFlow,
    Call,
    FlowLike,
    InvalidOutput,
    Json,
    Result,
    StrettoError,
    as_flow,
    as_text,
    blame,
    gather,
    plain,
    suggest,
)
from .briefs import Brief, is_code
from .options import Count

T = TypeVar("T")
Parser = Callable[[Any], Any]
TEXT = {"type": "string"}
SCORE = {"type": "number", "minimum": 0, "maximum": 1}
_FIX = "Resume to ask again, or use a stronger model for this decision."
_DRESSING = " \t\r*_`\"'#."


@dataclass(frozen=True, eq=False)
class Form(Generic[T]):
    """What a decision looks like. Make one once and keep it, since an agent is re-typed for each."""

    schema: Mapping[str, Json]
    """What a model is asked for."""
    build: Callable[[dict[str, Json]], T]
    """From fields, their names in snake_case, to the decision. It raises `ValueError`, worded for a model."""
    main: str
    """The field that a bare name, number, truth value or list stands for."""
    markers: tuple[str, ...] = ()
    """The words that may open a reply, as in `VERDICT: PASS`. The lines after it become the field `feedback`."""
    gist: Callable[[T], Any] | None = None
    """What two decisions must share to agree, if they can be counted. A `Vote` in the slot tallies by it."""

    def read(self, answer: Any, parse: Parser | None = None) -> T:
        """The decision in a flow's output. Raises `ValueError` if there is none, or more than one."""
        answer = plain(parse(answer) if parse else answer)
        if not isinstance(answer, str):
            return self._from_data(answer)
        text = without_thinking(answer).strip().removeprefix("\ufeff")
        if fenced := re.fullmatch(r"```\w*\r?\n(.*)```", text, re.DOTALL):
            text = fenced[1].strip()
        first, *rest = text.splitlines() or [""]
        if (marked := self._marked(first)) is not None:
            if any(self._marked(line) not in (None, marked) for line in rest):
                raise ValueError("the reply holds several different answers")
            return self.build({self.main: marked, "feedback": "\n".join(rest).strip()})
        if not rest and not re.search(r"[{\[]", first):
            return self.build({self.main: first})
        return read_json(text, self._from_data)

    def _marked(self, line: str) -> str | None:
        word, colon, value = line.partition(":")
        return value.strip(_DRESSING) if colon and word.strip(_DRESSING).upper() in self.markers else None

    def _from_data(self, data: Json) -> T:
        return self.build(fields_of(data) if isinstance(data, dict) else {self.main: data})


@dataclass(frozen=True)
class Decision(Generic[T]):
    """A decision, or why there is none, with the call that gave it."""

    result: Result[Any]
    value: T | None = None
    unreadable: str = ""
    """What was wrong with the answer, after its one repair. Empty if it was read, or if the call itself failed."""

    def failure(self, fix: str = _FIX) -> StrettoError | None:
        """The call's error, or an `InvalidOutput`. If the run ends with it, resuming asks again."""
        if not self.unreadable:
            return self.result.error
        blame(self.result)
        message = f"{self.result.name} gave no usable answer: {self.unreadable}"
        return InvalidOutput(message, fix=fix, causes=[self.result.error] if self.result.error else [])

    def require(self, fix: str = _FIX) -> T:
        """The decision, or else its `failure` is raised."""
        if error := self.failure(fix):
            raise error
        _ = self.result.output
        return self.value  # type: ignore[return-value]


class Query(NamedTuple):
    """A flow and what it is told. In the path, `name` replaces the flow's own and `tag` follows it in brackets."""

    flow: AnyFlow
    brief: Brief
    name: str | None = None
    tag: object = None


async def decide(
    slot: FlowLike, form: Form[T], brief: Brief, *, tag: object = None, parse: Parser | None = None
) -> Decision[T]:
    """Ask one flow. An answer that cannot be read gets one repair, unless plain code gave it.

    `parse` is the user's own reader. It gets the output first, and with it an agent is not held to the schema.
    """
    query = Query(as_flow(slot), brief, tag=tag)
    first = _call(query, form, parse)
    return await _settled(query, await first.flow.attempt(*first[1:]), form, parse)


async def decide_all(
    queries: Sequence[Query], form: Form[T], *, parse: Parser | None = None, max_concurrent: int = MAX_CONCURRENT
) -> list[Decision[T]]:
    """Ask several flows side by side. A failure stops none of the others."""
    results = await gather((_call(q, form, parse) for q in queries), max_concurrent=max_concurrent, fail_fast=False)
    return [await _settled(query, result, form, parse) for query, result in zip(queries, results, strict=True)]


def blame_agents(results: Iterable[Result[Any]]) -> None:
    """Like `blame`, but only for answers that an agent gave last, so that no step's side effect is repeated."""
    for result in results:
        while result.steps and not isinstance(result, AgentResult):
            result = result.steps[-1]
        if result.ok and isinstance(result, AgentResult):
            blame(result)


def most_calls(slot: FlowLike | None, count: Count) -> float:
    """The most model calls that one decision can take, its repair included. An empty slot takes none."""
    if slot is None:
        return 0
    if _free(flow := as_flow(slot)):
        return count(_typed(flow, verdict(), None))
    return count(flow) * (1 if is_code(flow) else 2)


def _free(flow: AnyFlow) -> bool:
    """Whether it is an agent whose output the user has left for us to shape."""
    return isinstance(flow, Agent) and flow.output is str and not flow.parse


class _Understood(str):
    """A reply with the decision read from it. It is still text, as an agent's own validators and guardrails expect."""

    decision: Any


@lru_cache(maxsize=256)
def _typed(agent: Agent[Any], form: Form[Any], parse: Parser | None) -> AnyFlow:
    def readable(text: str) -> str:
        reply = _Understood(text)
        reply.decision = form.read(text, parse)
        return reply

    return agent.replace(output=str if parse else form.schema, parse=readable, max_repairs=min(agent.max_repairs, 1))


@lru_cache(maxsize=256)
def _tallying(vote: AnyFlow, form: Form[Any], parse: Parser | None) -> AnyFlow:
    """A vote that counts ballots by what they decide, whatever reasons they give."""

    def decided(ballot: Any) -> Any:
        try:
            return form.gist and form.gist(form.read(ballot, parse))
        except ValueError:
            return "(unreadable)"

    return vote.replace(key=decided)


def _call(query: Query, form: Form[Any], parse: Parser | None, problem: str = "") -> Call:
    flow, brief, name, tag = query
    if _free(flow):
        return Call(_typed(flow, form, parse), brief.to(flow), name, tag)
    if form.gist and getattr(flow, "tallies_text", False):
        flow = _tallying(flow, form, parse)
    asked = not parse and not isinstance(flow, Agent)
    closing = f"Answer with one JSON object that matches this schema:\n{json.dumps(form.schema)}" if asked else ""
    if problem:
        brief = replace(brief, material={**brief.material, "problem_with_your_last_answer": problem})
    return Call(flow, brief.to(flow, closing), name, tag)


async def _settled(query: Query, result: Result[Any], form: Form[T], parse: Parser | None) -> Decision[T]:
    decision = _read(result, form, parse)
    if decision.unreadable and result.ok and not is_code(query.flow):
        again = _call(query, form, parse, decision.unreadable)
        return _read(await again.flow.attempt(*again[1:]), form, parse)
    return decision


def _read(result: Result[Any], form: Form[T], parse: Parser | None) -> Decision[T]:
    if isinstance(result.error, InvalidOutput):
        return Decision(result, unreadable=result.error.message.removeprefix("the answer is not valid: "))
    if not result.ok:
        return Decision(result)
    if isinstance(result.output, _Understood) and isinstance(result, AgentResult):
        return Decision(result, result.output.decision)
    try:
        return Decision(result, form.read(result.output, parse))
    except ValueError as problem:
        return Decision(result, unreadable=str(problem) or "it cannot be read")


# The parts that forms are made of


def record(**properties: Json) -> dict[str, Json]:
    """The schema of an object. Reasons go before the decision, so that a model has written them when it decides."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def enum(names: Iterable[str]) -> dict[str, Json]:
    return {"type": "string", "enum": list(names)}


def array(items: Json) -> dict[str, Json]:
    return {"type": "array", "items": items}


def fields_of(data: Json) -> dict[str, Json]:
    if not isinstance(data, dict):
        raise ValueError(f"{as_text(data):.80} is not a JSON object")
    return {re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower(): value for name, value in data.items()}


def field(fields: Mapping[str, Json], *names: str) -> Json:
    """The value under the first of `names` that has one."""
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def listed(value: Json, what: str) -> list[Json]:
    if not isinstance(value, list | None):
        raise ValueError(f'"{what}" must be a list')
    return value or []


def text_of(value: Json) -> str:
    return "" if value is None else as_text(value)


def one_of(value: Json, names: Sequence[str], what: str) -> str:
    """The name that `value` is, but for letter case and quotes. A mention among other words does not count."""
    if value in names:
        return str(value)
    given = text_of(value).strip(_DRESSING)
    if len(alike := [name for name in names if name.casefold() == given.casefold()]) == 1:
        return alike[0]
    if value is None:
        raise ValueError(f'"{what}" is missing; it must be one of {", ".join(names)}')
    problem, hint = f'{what} "{given:.80}" is not one of {", ".join(names)}', suggest(given, names)
    raise ValueError(f"{problem}. {hint}" if hint.endswith("?") else problem)


def number(value: Json, what: str, most: float) -> float:
    """A number from 0 to `most`. One on another scale is refused, since it cannot be told which scale was meant."""
    try:
        found = math.nan if isinstance(value, bool) else float(text_of(value).removesuffix(f"/{most:g}"))
    except ValueError:
        found = math.nan
    if not 0 <= found <= most:
        raise ValueError(f'"{what}" must be a number from 0 to {most:g}, not {as_text(value):.80}')
    return found


@lru_cache(maxsize=256)
def choice(names: tuple[str, ...], what: str = "choice") -> Form[str]:
    """One of `names`, as `{what: name}`, an object's only field, `WHAT: name` in the first line, or bare."""
    keys = what, "choice", "route"

    def build(fields: dict[str, Json]) -> str:
        return one_of(field(fields, *(fields if len(fields) == 1 else keys)), names, what)

    return Form(record(**{what: enum(names)}), build, what, tuple(key.upper() for key in keys), gist=str)


@dataclass(frozen=True)
class Verdict:
    """A judgement of one piece of work."""

    passed: bool | None = None
    score: float | None = None
    """From 0 to 1."""
    feedback: str = ""


_PASSES = {"pass": True, "true": True, "revise": False, "fail": False, "false": False}


@lru_cache
def verdict(needs: Literal["passed", "score", "either"] = "passed") -> Form[Verdict]:
    """A judgement, with the field that it `needs`. A bare number is a score."""

    def build(fields: dict[str, Json]) -> Verdict:
        said, score = field(fields, "passed", "verdict"), fields.get("score")
        if score is None and re.fullmatch(r"[-+.\de]*\d", text_of(said)):
            said, score = None, said
        if said is None and (needs == "passed" or (needs == "either" and score is None)):
            raise ValueError('"passed" is missing; it must be true or false')
        return Verdict(
            None if said is None else _PASSES[one_of(text_of(said), list(_PASSES), "the verdict")],
            None if score is None and needs != "score" else number(score, "score", 1),
            text_of(field(fields, "feedback", "critique", "reason")),
        )

    passed = {} if needs == "score" else {"passed": {"type": "boolean"}}
    schema = record(feedback=TEXT, score=SCORE, **passed)
    return Form(schema, build, "passed", ("VERDICT",), gist=attrgetter("passed") if passed else None)
