"""`Team`: named agents and patterns, with shared defaults."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Unpack

from ..agents.agent import Agent
from ..core import AnyFlow, Budget, DefinitionError, FlowLike, Result, as_flow, by_name, suggest
from ..core.flow import Options
from ..core.model import Model
from ..core.references import Reference
from .defaults import Input, with_defaults
from .kinds import snake


@dataclass(frozen=True, eq=False, repr=False)
class Team:
    """Agents and patterns by name. In any of their slots, a name stands for that member.

    An unknown name, or a member that contains itself, raises `DefinitionError` here and not in a run.
    """

    agents: Sequence[FlowLike] | Mapping[str, FlowLike] = ()
    patterns: Sequence[FlowLike] | Mapping[str, FlowLike] = ()
    _: KW_ONLY
    model: Model | str | None = None
    """For agents that name none, unless the run names one."""
    inputs: Mapping[str, Input] = field(default_factory=dict)
    """What a run takes. Every template sees them as `inputs`."""
    input_guardrails: Sequence[FlowLike] = ()
    """For every agent, before its own."""
    output_guardrails: Sequence[FlowLike] = ()
    """For every agent, after its own."""
    max_concurrent: int | None = None
    """For each agent that sets none."""
    budget: Budget | None = None
    """For each run."""
    timeout: float | None = None
    """Seconds for each run."""

    def __post_init__(self) -> None:
        agents, patterns = by_name(self.agents), by_name(self.patterns)
        if both := sorted(agents.keys() & patterns.keys()):
            raise DefinitionError(f'an agent and a pattern are both named "{both[0]}"', fix="Rename one.")
        inputs = {name: kind if isinstance(kind, Input) else Input(kind) for name, kind in self.inputs.items()}
        vars(self).update(agents=agents, patterns=patterns, inputs=inputs)
        roster = _Roster({**agents, **patterns}, self)
        vars(self)["_members"] = {name: self._ready(roster.member(name)) for name in roster.given}

    def _ready(self, flow: AnyFlow) -> AnyFlow:
        if self.timeout is not None:
            flow = flow.replace(timeout=min(self.timeout, flow.timeout or self.timeout))
        if self.budget is not None:
            own = flow.budget.limits if flow.budget else {}
            limits: dict[str, Any] = own | {name: min(n, own.get(name, n)) for name, n in self.budget.limits.items()}
            flow = flow.replace(budget=Budget(**limits))
        return with_defaults(flow, model=self.model, inputs=self.inputs)

    @property
    def members(self) -> dict[str, AnyFlow]:
        """Each member as a flow to run, with its names resolved and the defaults applied."""
        return dict(vars(self)["_members"])

    def __getitem__(self, name: str) -> AnyFlow:
        if name not in (members := self.members):
            raise _unknown(name, members)
        return members[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.members)

    def __repr__(self) -> str:
        return f"Team({', '.join(self)})"

    async def run(
        self, name: str, input: Any = ..., *, run_id: str | None = None, **options: Unpack[Options]
    ) -> Result[Any]:
        """Run a member. `team[name]` also has `resume`, `start` and `stream`."""
        result: Result[Any] = await self[name].run(input, run_id=run_id, **options)
        return result

    def run_sync(
        self, name: str, input: Any = ..., *, run_id: str | None = None, **options: Unpack[Options]
    ) -> Result[Any]:
        result: Result[Any] = self[name].run_sync(input, run_id=run_id, **options)
        return result


def named_as(key: str, flow: AnyFlow) -> AnyFlow:
    """A member takes its key as its name if it has none of its own."""
    unnamed = flow.name in (snake(type(flow).__name__), "lambda")
    return flow.replace(name=key) if unnamed and key not in ("main", flow.name) else flow


def _unknown(name: str, members: Mapping[str, AnyFlow], path: str = "") -> DefinitionError:
    return DefinitionError(f'there is no agent or flow "{name}"', fix=suggest(name, members), path=path)


class _Roster:
    """Rebuilds flows with members in place of names and, given a team, with its defaults on every agent."""

    def __init__(self, given: dict[str, AnyFlow], team: Team | None = None) -> None:
        self.given, self._team = given, team
        self._members: dict[str, AnyFlow] = {}
        self._rebuilt: dict[int, Any] = {}
        self._open: list[str] = []
        if team:  # an agent that is a guardrail is not guarded by itself
            guards = [list(team.input_guardrails), list(team.output_guardrails)]
            guards = [[as_flow(guard) if isinstance(guard, str) else guard for guard in some] for some in guards]
            self._before, self._after = _Roster(given)._resolved(guards)

    def member(self, name: str) -> AnyFlow:
        if name in self._open:
            circle = " -> ".join([*self._open[self._open.index(name) :], name])
            raise DefinitionError(f"a flow contains itself: {circle}", fix="Use Loop or StateMachine to repeat.")
        if name not in self.given:
            raise _unknown(name, self.given, "".join(self._open[-1:]))
        if name not in self._members:
            self._open.append(name)
            self._members[name] = named_as(name, self._resolved(self.given[name]))
            self._open.pop()
        return self._members[name]

    def _resolved(self, value: Any) -> Any:
        if isinstance(value, Reference):
            return self.member(value.name)
        if type(value) in (list, tuple, dict):
            old = list(value.values() if isinstance(value, dict) else value)
            new = [self._resolved(item) for item in old]
            if all(map(operator.is_, old, new)):
                return value
            return dict(zip(value, new, strict=True)) if isinstance(value, dict) else type(value)(new)
        if not dataclasses.is_dataclass(value) or isinstance(value, type):
            return value
        if id(value) not in self._rebuilt:
            self._rebuilt[id(value)] = self._rebuild(value)
        return self._rebuilt[id(value)]

    def _rebuild(self, value: Any) -> Any:
        given = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
        fields = {name: self._resolved(item) for name, item in given.items()}
        if self._team and isinstance(value, Agent):
            if self._before or self._after:
                fields["input_guardrails"] = (*self._before, *fields["input_guardrails"])
                fields["output_guardrails"] = (*fields["output_guardrails"], *self._after)
            fields["max_concurrent"] = value.max_concurrent or self._team.max_concurrent
        return value if all(fields[name] is given[name] for name in given) else type(value)(**fields)
