"""Answering a resumed flow from what its earlier attempts recorded."""

from __future__ import annotations

import asyncio
import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..core.errors import DefinitionChanged, StepFailed, StrettoError
from ..core.frame import Frame
from ..core.questions import Answer, Asking, Kind
from ..core.result import Result
from ..core.runtime import Effect
from ..core.store import Record
from ..core.values import Json, codec, hashed, plain
from .history import History

if TYPE_CHECKING:
    from .runtime import JournalRuntime

DOUBTS: dict[Kind, str] = {
    "outcome_unknown": "This was cut off, and may or may not have happened. Retry it, fail it, or give its result?",
    "repeat": "This was already done, with other input or other code. Do it again, fail it, or give its result?",
}


def changed(path: str) -> DefinitionChanged:
    fix = "Restore it, start a new run, or resume with allow_changes=True."
    return DefinitionChanged("this has changed since the run began", path=path, fix=fix)


class Replay:
    """Hands out records in their order, and holds new work back until none is awaited.

    That one rule keeps decisions: a race's losers wait here, and are cancelled again before they can restart.
    """

    def __init__(self, runtime: JournalRuntime, history: History, *, lenient: bool) -> None:
        self.runtime, self.history = runtime, history
        self.lenient = lenient  # calls that ended before may now end differently
        self.open_questions = history.open_questions()
        self._reads_trusted = True

    def void(self, keys: list[str], why: str) -> None:
        if keys:
            record = Record("void", "", self.runtime.now(), kind=why, value=keys)
            self.runtime.write(record)
            self.history.add(0, record)

    # Calls

    def restore(self, frame: Frame, fingerprint: str) -> bool:
        """Give a call what it spent and decided before, and say whether its start is on record already."""
        history, key = self.history, frame.key
        if frame.parent and (expected := history.expected.get(frame.parent.key)):
            self._check_order(frame, expected)
        if not (call := history.calls.get(key)):
            return False
        if history.fingerprints.get(key, fingerprint) != fingerprint:
            raise changed(frame.path)
        frame.charges += history.charges.get(key, ())
        if edit := history.edits.get(key):
            if edit.kind == "input":
                frame.input, frame.shown = plain(edit.value), edit.value
            else:
                frame.edit = Result(codec(frame.flow.final_type).coerce(plain(edit.value)))
        if timeout := history.outcomes.pop(f"{key}:timeout", None):
            place, outcome = timeout
            frame.doom = _recorded_error(outcome)
            self.runtime.turnstile.wait(place).add_done_callback(lambda _: frame.interrupt())
        ended = self.ended_at(frame) is not None or bool(frame.parent and frame.parent.ended_before)
        frame.ended_before = ended and not self.lenient
        return ended and call.digest == fingerprint

    def _check_order(self, frame: Frame, expected: dict[str, int]) -> None:
        """Refuse a call that takes the place of another: a function's body is not in its fingerprint."""
        if expected.pop(frame.path, None) is None and not (frame.on_end or frame.inside or self.runtime.interleaved):
            raise changed(f"{next(iter(expected))} (now {frame.name})")

    def ended_at(self, frame: Frame) -> int | None:
        place, end = self.history.ends.get(frame.key, (None, None))
        return place if end and end.status != "cancelled" else None

    def _unfinished(self, frame: Frame) -> bool:
        return all(self.ended_at(above) is None for above in frame.lineage())

    def ends_as_before(self, frame: Frame, result: Result[Any]) -> bool:
        _, end = self.history.ends.get(frame.key, (None, None))
        if not (frame.ended_before and end and end.status == result.status):
            return False
        result.duration = end.time - self.history.calls[frame.key].time
        return True

    # Effects

    async def perform(self, frame: Frame, effect: Effect, digest: str, key: str) -> Json:
        self.runtime.admit(frame)
        if not (outcome := await self._recall(frame, effect, digest, key)):
            return await self.runtime.do(frame, effect, digest, key)
        if outcome.status == "failed":
            raise _recorded_error(outcome)
        return outcome.value

    async def _recall(self, frame: Frame, effect: Effect, digest: str, key: str) -> Record | None:
        """The effect's outcome, or `None` when it is time to do it."""
        history, changes = self.history, "changes" in self.history.modes
        if changes and key not in history.outcomes and key not in history.unfinished:
            self._adopt(frame, effect, digest, key)
        place, outcome = history.outcomes.pop(key, (math.inf, None))
        if effect.perishable and self.runtime.live and frame.parent and self._unfinished(frame.parent):
            outcome = None
        if outcome and outcome.status != "cancelled":
            await self._turn(place)
            return outcome
        await self._turn(math.inf)
        if outcome and not changes:
            await self._await_cancellation(frame, outcome.time - history.begins[key].time)
        if (doubt := self._doubt(frame, effect, key)) and (
            outcome := await self._ask(frame, effect, digest, key, *doubt)
        ):
            return outcome
        if changes and effect.acts and self._reads_trusted:
            # The world is about to change, so what later steps read from it before no longer holds.
            self._reads_trusted = False
            self.void([k for k, b in history.begins.items() if b.status == "idempotent" and history.done(k)], "stale")
        return None

    async def _turn(self, place: float) -> None:
        runtime = self.runtime
        if runtime.groups or runtime.interleaved or runtime.turnstile.line:
            await runtime.turnstile.wait(place)

    async def _await_cancellation(self, frame: Frame, ran_for: float) -> None:
        """The flow's own code cancelled this effect and went on, as with `wait_for`. Give it time to do so again."""
        frame.working(+1)
        try:
            await asyncio.sleep(2 * ran_for + 1)
        finally:
            frame.working(-1)

    def _adopt(self, frame: Frame, effect: Effect, digest: str, key: str) -> None:
        """Take over the record of the same request, whose key a change above it has moved."""
        history = self.history
        if old := history.like(frame.path, digest, anywhere=not effect.idempotent):
            place, outcome = history.outcomes[old.key]
            moved = replace(outcome, key=key, parent=frame.key, usage=None)
            self.runtime.write(replace(old, key=key, parent=frame.key, value=effect.input, usage=None))
            self.runtime.write(moved)
            self.void([old.key], "replaced")
            history.outcomes[key] = place, moved

    def _doubt(self, frame: Frame, effect: Effect, key: str) -> tuple[Kind, Record] | None:
        """Why doing this might repeat a side effect, and which."""
        history = self.history
        if not effect.acts or (frame.parent and frame.parent.inside):  # the step around it has been asked about
            return None
        inner = frame.inside and history.cut_off_inside.get(frame.key)
        if earlier := (not effect.idempotent and history.unfinished.get(key)) or inner:
            return "outcome_unknown", earlier
        changes = "changes" in history.modes
        # Without changes only the very same path counts, and only where paths cannot depend on timing.
        if effect.idempotent or (self.runtime.interleaved and not changes):
            return None
        return ("repeat", earlier) if (earlier := history.side_effect_at(frame.path, exactly=not changes)) else None

    async def _ask(
        self, frame: Frame, effect: Effect, digest: str, key: str, kind: Kind, earlier: Record
    ) -> Record | None:
        """The outcome if the person gives one, and `None` if they want it done again."""
        asking = Asking(kind, DOUBTS[kind], effect.accept, value=effect.input, tool=frame.flow.name)
        asked_key = hashed(key, earlier.key, str(earlier.time))
        answer = Answer(**await self.runtime.perform(frame, asking, asking.digest(), asked_key))
        if not answer.approved:
            frame.loosen([asked_key], certain=False)  # if the run fails over this, resuming it asks again
            message = f"a person chose not to repeat this{f': {answer.reason}' if answer.reason else ''}"
            raise StepFailed(message, fix="Resume the run to be asked again.")
        self.history.unfinished.pop(key, None)
        if kind == "repeat":
            self.void([earlier.key], "replaced")
        if not answer.edited:
            return None
        outcome = Record("outcome", key, self.runtime.now(), frame.key, effect.kind, answer.value, status="completed")
        self.runtime.begin(frame, effect, digest, key)
        self.runtime.write(outcome)
        return outcome


def _recorded_error(outcome: Record) -> StrettoError:
    error = StrettoError.from_json(outcome.value)
    error.records.add(outcome.key)
    return error
