"""The one reader of a journal: it builds the tree of calls, a record at a time. Every view of a run is made from it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ..core.errors import RunError, suggest
from ..core.frame import ROOT
from ..core.usage import Usage
from ..core.values import Json
from .records import CallEnded, CallStarted, EffectBegun, EffectEnded, EventNoted, LeftOut, Placed, Record, Voided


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
    events: list[EventNoted] = field(default_factory=list)
    """What it sent with `emit()` and `warn()`: the name is in `kind`, and the data in `value`."""
    steps: list[StepInfo] = field(default_factory=list)
    charges: list[Usage] = field(default_factory=list, repr=False)

    @property
    def name(self) -> str:
        """The last part of its path."""
        return self.path.rpartition("/")[2]

    @property
    def usage(self) -> Usage:
        """What this call and all below it used, over every attempt."""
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


class RunReader:
    """Takes a run's records in order. After each, `steps` and `effects` are up to date; `tree` puts them together."""

    def __init__(self) -> None:
        self.steps: dict[str, StepInfo] = {}
        self.effects: dict[str, EffectInfo] = {}
        """The latest attempt at each."""
        self.parents: dict[str, str] = {}
        """Of both."""
        self.open_questions: set[str] = set()
        self._estimates: dict[str, Usage] = {}  # of the requests that have no outcome yet
        self._recorded_at: dict[str, int] = {}
        self._count = 0

    def add(self, record: Record) -> None:
        """Take in the next record."""
        self._count += 1
        match record:
            case CallStarted():
                self._start(record)
            case CallEnded() if record.key in self.steps:
                step = self.steps[record.key]
                step.status = record.status
                step.output = record.value
                step.error = record.error
                step.verified = record.verified
                step.ended = record.time
            case EffectBegun():
                self._begin(record)
            case EffectEnded():
                self._end_effect(record)
            case EventNoted():
                self.steps[record.parent].events.append(record)
            case LeftOut():
                for step in self.lineage(record.key):
                    step.charges += record.charges
            case Voided(kind="replaced"):
                self.open_questions.difference_update(record.keys)
            case Placed(instead_of=moved) if moved:
                self._move(record)

    def lineage(self, key: str) -> Iterator[StepInfo]:
        """A call and those around it, innermost first."""
        while key in self.steps:
            yield self.steps[key]
            key = self.parents[key]

    def _start(self, call: CallStarted) -> None:
        step = self.steps.get(call.key)
        if step is None:
            step = self.steps[call.key] = StepInfo(call.key, call.path, call.kind, call.value, call.time)
        step.path = call.path
        step.input = call.value
        step.status = "unfinished"
        step.ended = None
        step.error = None
        self.parents[call.key] = call.parent
        self._recorded_at[call.key] = self._count

    def _begin(self, begin: EffectBegun) -> None:
        effect = EffectInfo(begin.key, begin.kind, begin.value, begin.time, usage=begin.usage)
        self.effects[begin.key] = effect
        self.parents[begin.key] = begin.parent
        self.steps[begin.parent].effects.append(effect)
        if begin.kind == "question":
            self.open_questions.add(begin.key)
        if begin.usage:
            self._charge(begin.parent, self._estimates.get(begin.key))  # a crash left the last try without an outcome
            self._estimates[begin.key] = begin.usage

    def _end_effect(self, outcome: EffectEnded) -> None:
        self._charge(outcome.parent, outcome.usage)
        effect = self.effects.get(outcome.key)
        if effect is None or outcome.kind == "reservation":
            return
        effect.status = outcome.status
        effect.output = outcome.value
        effect.ended = outcome.time
        effect.usage = outcome.usage
        self._estimates.pop(outcome.key, None)
        self.open_questions.discard(outcome.key)

    def _move(self, placed: Placed) -> None:
        self.parents[placed.key] = placed.parent
        self._recorded_at[placed.key] = self._count
        if placed.key in self.effects:
            self.steps[placed.parent].effects.append(self.effects[placed.key])

    def _charge(self, call: str, usage: Usage | None) -> None:
        if usage:
            for step in self.lineage(call):
                step.charges.append(usage)

    def tree(self) -> StepInfo | None:
        """The root call, once every record has been added. Of several calls at one path, it has the latest."""
        latest: dict[tuple[str, str], StepInfo] = {}
        for key, step in self.steps.items():
            step.steps = []
            place = (self.parents[key], step.path)
            if place not in latest or self._recorded_at[key] > self._recorded_at[latest[place].key]:
                latest[place] = step
        for (parent, _), step in latest.items():
            if parent in self.steps:
                self.steps[parent].steps.append(step)
        while self._estimates:
            key, estimate = self._estimates.popitem()
            self._charge(self.parents[key], estimate)
        for question in self.open_questions:
            for step in self.lineage(self.parents[question]):
                if step.status == "unfinished":
                    step.status = "paused"
        return self.steps.get(ROOT)


def read_steps(records: Iterable[Record]) -> StepInfo | None:
    """The root call of a run, or `None` if it has not called anything yet."""
    reader = RunReader()
    for record in records:
        reader.add(record)
    return reader.tree()
