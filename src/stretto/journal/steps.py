"""A journal read as the tree of calls that it records."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ..core.errors import RunError, suggest
from ..core.store import Record
from ..core.usage import Usage
from ..core.values import Json
from .bulk import in_bulk
from .history import spending


@dataclass(slots=True)
class EffectInfo:
    """One attempt at an effect. `kind` is "model", "step", "command", "question", "sleep" and so on."""

    key: str
    kind: str
    input: Json
    started: float
    ended: float | None = None
    status: str = "unfinished"
    output: Json = None
    """The error, if it failed."""
    usage: Usage | None = None


@dataclass(eq=False)
class StepInfo:
    """One call of a flow. `kind` is the flow's class."""

    key: str
    path: str
    kind: str
    input: Json
    started: float
    ended: float | None = None
    status: str = "unfinished"
    """One of a `Result`'s, or "unfinished" for a call that is running or was cut off."""
    output: Json = None
    error: Json = None
    verified: bool | None = None
    effects: list[EffectInfo] = field(default_factory=list)
    events: list[Record] = field(default_factory=list)
    """What it sent with `emit()` and `warn()`: the name is in `kind`, and the data in `value`."""
    steps: list[StepInfo] = field(default_factory=list)
    charges: list[Usage] = field(default_factory=list, repr=False)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @cached_property
    def usage(self) -> Usage:
        """Of this call and all below it, over every attempt."""
        return Usage.sum(self.charges)

    def walk(self) -> Iterator[StepInfo]:
        """This call and all below it, parents first."""
        yield self
        for step in self.steps:
            yield from step.walk()

    def find(self, path: str) -> StepInfo:
        """The call with that path, or the only one whose path ends so."""
        steps = {step.path: step for step in self.walk()}
        found = [path] if path in steps else [known for known in steps if known.endswith(f"/{path}")]
        if len(found) != 1:
            problem = "several steps" if found else "no step"
            raise RunError(f'the run has {problem} "{path}"', fix=suggest(path, found or steps))
        return steps[found[0]]


@in_bulk()
def read_steps(records: Sequence[Record]) -> StepInfo | None:
    """The root call. Where a change made a flow call one path anew, only the latest call is in the tree."""
    steps: dict[str, StepInfo] = {}
    parents: dict[str, str] = {}
    latest: dict[tuple[str, str], StepInfo] = {}
    effects: dict[str, EffectInfo] = {}
    questions: dict[str, str] = {}
    for record in records:
        key = record.key
        if record.type == "call":
            step = steps.setdefault(key, StepInfo(key, record.path, record.kind, record.value, record.time))
            step.path, step.input, step.status, step.ended, step.error = (
                record.path,
                record.value,
                "unfinished",
                None,
                None,
            )
            parents[key], latest[record.parent, record.path] = record.parent, step
        elif record.type == "end" and key in steps:
            step, data = steps[key], record.data or {}
            step.status, step.output, step.ended = record.status, record.value, record.time
            step.error, step.verified = data.get("error"), data.get("verified")
        elif record.type == "begin":
            effects[key] = EffectInfo(key, record.kind, record.value, record.time, usage=record.usage)
            steps[record.parent].effects.append(effects[key])
            if record.kind == "question":
                questions[key] = record.parent
        elif record.type == "outcome" and key in effects and record.kind != "reservation":
            effect = effects[key]
            effect.status, effect.output, effect.ended, effect.usage = (
                record.status,
                record.value,
                record.time,
                record.usage,
            )
            questions.pop(key, None)
        elif record.type == "event":
            steps[record.parent].events.append(record)
        elif record.type == "void" and record.kind == "replaced":
            for voided in record.value:
                questions.pop(voided, None)

    def lineage(key: str) -> Iterator[StepInfo]:
        while key in steps:
            yield steps[key]
            key = parents[key]

    for (parent, _), step in latest.items():
        if parent in steps and parents[step.key] == parent:
            steps[parent].steps.append(step)
    for record in spending(records):
        for step in lineage(record.parent):
            step.charges += filter(None, [record.usage])
    for asker in questions.values():
        for step in lineage(asker):
            step.status = "paused" if step.status == "unfinished" else step.status
    return steps.get("root")
