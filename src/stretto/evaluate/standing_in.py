"""A run in which a past run's records stand in for tools, steps and people, and for model calls that are unchanged.

Only what is listed here is ever really done: a changed model call, and a step that the user has named. Any other
effect that has no record fails the run, so a new kind of effect is safe without this module's knowing it.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice

from ..core import Json, StrettoError, Usage, as_text, plain
from ..core.errors import RunError
from ..core.frame import Frame
from ..core.questions import Answer
from ..core.runtime import EffectRequest
from ..journal.history import History, stem_of
from ..journal.info import RunInfo
from ..journal.reader import StepInfo
from ..journal.records import EffectBegun, EffectEnded, EventNoted, Record
from ..journal.replay import recorded_error
from ..journal.runtime import JournalRuntime
from ..journal.sequencer import NEW_WORK
from ..journal.stores.protocol import Log
from ..journal.waiting import Answers
from ..models.calling import ModelCall, name_of, tools_digest
from .sharing import charge_own_budgets

STOOD_IN = "stood_in"
"""The event that says which record of the past run answered an effect, and what that had used."""
_HARMLESS = ("model", "clock", "random", "value")
_Identity = tuple[str, str, str]
_MOST_TRIED = 20  # of the records of equal requests, so that a wide fan-out on another model stays quick
_PERMISSIONS = ("approval", "tool", "unverified")


class Unrecorded(RunError):
    """A flow that runs on a past run's records needs a result that the past run does not have. Nothing was done."""

    code = "unrecorded"


@dataclass(frozen=True)
class _Recorded:
    outcome: EffectEnded
    position: int


def _place(path: str) -> str:
    """A path below the root, whose own name may have changed."""
    return path.partition("/")[2]


class Recording:
    """The outcomes of a past run, each of which answers once."""

    def __init__(self, records: Iterable[Record]) -> None:
        history = History(list(records))
        self.used: set[str] = set()
        self._outcomes: defaultdict[tuple[_Identity, str | None], deque[_Recorded]] = defaultdict(deque)
        """Each is under its own place, and also under `None`, which stands for anywhere."""
        self._objections: set[str] = set()
        self._timeouts = {
            _place(call.path): history.outcomes[f"{key}:timeout"].value.get("seconds", math.inf)
            for key, call in history.calls.items()
            if f"{key}:timeout" in history.outcomes
        }
        for key, begin in history.begins.items():
            outcome = history.outcomes.get(key)
            if outcome is None:
                continue
            name = history.name_of(history.parents.get(key, begin.parent))
            recorded = _Recorded(outcome, history.ended_at[key])
            identity = _identity(begin.kind, name, begin.digest)
            self._outcomes[identity, _place(history.path_of(key))].append(recorded)
            if outcome.status != "cancelled":
                self._outcomes[identity, None].append(recorded)
            if begin.kind == "question" and outcome.status != "cancelled" and not _is_plain_yes(outcome):
                self._objections.add(stem_of(name))

    def take(self, request: EffectRequest) -> _Recorded | None:
        """An unused outcome of this very request: one from the same place, or else one from any other."""
        effect = request.effect
        identity = _identity(effect.kind, request.frame.name, request.digest)
        for place in (_place(request.frame.path), None):
            alike = self._outcomes[identity, place]
            while alike and alike[0].outcome.key in self.used:
                alike.popleft()
            for recorded in islice(alike, _MOST_TRIED):
                is_free = recorded.outcome.key not in self.used
                if is_free and (not isinstance(effect, ModelCall) or _is_same_call(effect, recorded.outcome)):
                    self.used.add(recorded.outcome.key)
                    return recorded
        return None

    def timed_out(self, frame: Frame) -> Frame | None:
        """This call or one around it, if it ran out of time in the past run and has been given no more."""
        for call in frame.lineage():
            if call.flow.timeout and call.flow.timeout <= self._timeouts.get(_place(call.path), 0):
                return call
        return None

    def had_objection(self, frame: Frame) -> bool:
        """Whether a person gave anything but a plain yes in a call of this name."""
        return stem_of(frame.name) in self._objections


def _identity(kind: str, call_name: str, digest: str) -> _Identity:
    """A model's reply depends on nothing but the request, so it also serves an agent that has been renamed."""
    return kind, "" if kind == "model" else stem_of(call_name), digest


def _is_plain_yes(outcome: EffectEnded) -> bool:
    return outcome.status == "completed" and outcome.value["approved"] and "value" not in outcome.value


class StandInRuntime(JournalRuntime):
    """Does no side effect. `steps_to_run` are the names of steps and tools that are really run."""

    allows_folding = False

    def __init__(
        self, log: Log, info: RunInfo, answers: Answers, *, recording: Recording, steps_to_run: Collection[str]
    ) -> None:
        super().__init__(log, info, answers)
        self._recording = recording
        self._steps_to_run = steps_to_run
        events = (record for record in log.records if isinstance(record, EventNoted) and record.kind == STOOD_IN)
        recording.used.update(event.value["record"] for event in events)

    async def do(self, request: EffectRequest) -> Json:
        effect = request.effect
        if effect.acts and stem_of(request.frame.name) in self._steps_to_run:
            return await self.do_here(request)
        recorded = self._recording.take(request)
        # As in a replay, records answer in their order and before anything new, so that a race has the same winner.
        await self.sequencer.wait(recorded.position if recorded else NEW_WORK)
        if recorded and recorded.outcome.status != "cancelled":
            return await self._stand_in(request, recorded.outcome)
        if recorded:
            await self._be_cut_off_again(request.frame)
        if effect.kind in _HARMLESS or (effect.kind == "agent" and not effect.acts):
            return await self.do_here(request)
        if effect.kind == "sleep":
            return self._give(request, "completed", None)
        asks_leave = effect.kind == "question" and effect.input["kind"] in _PERMISSIONS
        if asks_leave and not self._recording.had_objection(request.frame):
            return self._give(request, "completed", Answer().to_json())  # whatever it allows is not done either
        raise _unrecorded(request)

    async def _be_cut_off_again(self, frame: Frame) -> None:
        """Return only if what cancelled an effect in the past run, a timeout or a rival's success, does not now."""
        call = self._recording.timed_out(frame)
        if call:
            self.loop.call_soon(self.time_out, call)
        await self.sequencer.wait(NEW_WORK)

    async def _stand_in(self, request: EffectRequest, outcome: EffectEnded) -> Json:
        if outcome.usage:
            await charge_own_budgets(request.frame, request.effect, outcome.usage)
        usage = outcome.usage.to_json() if outcome.usage else None
        request.frame.note(STOOD_IN, {"record": outcome.key, "usage": usage})
        return self._give(request, outcome.status, plain(outcome.value))

    def _give(self, request: EffectRequest, status: str, value: Json) -> Json:
        """Record an outcome that took no work, and give its value or raise its error."""
        effect = request.effect
        call = request.frame.key
        begin = EffectBegun(request.key, self.now(), call, effect.kind, effect.input, request.digest)
        begin.about = request.about
        failed = status == "failed"
        outcome = EffectEnded(request.key, begin.time, call, effect.kind, "failed" if failed else "completed", value)
        self.write(begin)
        self.write(outcome)
        if failed:
            raise recorded_error(outcome)
        return value


def _is_same_call(call: ModelCall, outcome: EffectEnded) -> bool:
    """Whether what a request's digest leaves out is unchanged too: the run's model, the tools and the output limit."""
    if outcome.status == "cancelled":
        return True
    request = call.request
    if request.max_tokens and outcome.usage and outcome.usage.output_tokens > request.max_tokens:
        return False
    if "tools" in outcome.value and outcome.value["tools"] != tools_digest(request):
        return False
    call.prepare()
    # A failure that a change of settings may cure, such as a reply that was cut off, names no model.
    return bool(outcome.value.get("model") == name_of(call.model))


def _unrecorded(request: EffectRequest) -> StrettoError:
    effect = request.effect
    given = as_text(plain(effect.input))
    if effect.kind == "question":
        return Unrecorded(f"no answer was recorded to {given:.300}", path=request.frame.path)
    fix = ""
    if effect.acts:
        fix = f"If it changes nothing, let it run with --run-step {stem_of(request.frame.name)}, or `run_steps`."
    return Unrecorded(f"no result was recorded for {given:.300}, and it was not run", path=request.frame.path, fix=fix)


def saved_usage(root: StepInfo) -> list[Usage]:
    """What the records that stood in had used."""
    events = (event for step in root.walk() for event in step.events if event.kind == STOOD_IN)
    return [Usage.from_json(event.value["usage"]) for event in events if event.value["usage"]]
