"""Answering a resumed flow from what its earlier attempts recorded."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ..core.errors import DefinitionChanged, StrettoError
from ..core.frame import ROOT, Frame, numbered
from ..core.result import Result
from ..core.runtime import EffectRequest
from ..core.values import Json, codec, plain
from .footing import Footing
from .history import FLOW_FUNCTION, History
from .matching import Claims, Cursor
from .moves import Moves
from .records import Abandoned, CallStarted, EffectBegun, EffectEnded, Placed, Record, Voided
from .sequencer import MOVED_RECORDS, NEW_WORK

if TYPE_CHECKING:
    from .runtime import JournalRuntime


def changed(path: str) -> DefinitionChanged:
    """The error of a resume that finds another flow at `path` than the run began with."""
    fix = "Restore it, start a new run, or resume with allow_changes=True."
    return DefinitionChanged("this has changed since the run began", path=path, fix=fix)


class Replay:
    """Hands out records in their order, and holds new work back until none is awaited.

    That one rule keeps decisions: a race's losers wait here, and are cancelled again before they can restart.
    """

    def __init__(
        self, runtime: JournalRuntime, history: History, whole_records: Callable[[], Sequence[Record]], *, lenient: bool
    ) -> None:
        self.runtime = runtime
        self.history = history
        self.lenient = lenient
        """Calls that ended before may now end differently."""
        self.footing = Footing(history)
        self.claims = Claims(history)
        self.claims.claim(ROOT)
        self._whole_records = whole_records
        self._moves = Moves(self.claims, self.input_of)
        self._cursors: dict[Frame, Cursor] = {}
        self._entries_passed = 0
        self._entries_made = 0
        self._resumed: set[str] = set()  # cancellations that stood, and that the flow has not made again
        self._reads_trusted = True
        self._abandoned_recorded = 0

    def record(self, record: Record) -> None:
        """Write a record that changes what the earlier ones mean, and take it into account at once."""
        record = replace(record, time=self.runtime.now())
        self.runtime.write(record)
        self.history.add(record)

    def input_of(self, key: str) -> Json:
        """What a call or an effect was given. A resume does not load these, so it is for when a flow has strayed."""
        return self._inputs.get(key)

    @cached_property
    def _inputs(self) -> dict[str, Json]:
        starts = (record for record in self._whole_records() if isinstance(record, CallStarted | EffectBegun))
        return {start.key: start.value for start in starts}

    # Keys

    @cached_property
    def _retried(self) -> set[str]:
        history = self.history
        return {above for key in history.retried_at for above in history.lineage(key.removesuffix(":timeout"))}

    def _cursor(self, frame: Frame) -> Cursor:
        cursor = self._cursors.get(frame)
        if cursor is None:
            entries = self.history.entries(frame.key)
            cursor = self._cursors[frame] = Cursor(frame.key, entries, self.claims, self._retried, self.record)
        return cursor

    def key_for(self, parent: Frame, name: str, first: str, number: int, made: Frame | Json) -> str:
        """As `Frame.next_key`. `first` is the key of the first identical one, and `number` came before this one."""
        if parent.key not in self.history.calls and not self.history.moved:
            return numbered(first, number)
        side_by_side = isinstance(made, Frame) and made.group is not None
        return self._cursor(parent).key_for(name, first, number, side_by_side)

    def may_have_moved(self, frame: Frame) -> bool:
        """Whether a call that the journal does not have here may be in it somewhere else."""
        return self._may_have_moved(frame.key) and not frame.in_step

    def _may_have_moved(self, key: str) -> bool:
        history = self.history
        expects_moves = history.changes_allowed or bool(history.retried_at)
        return expects_moves and bool(self.claims.abandoned) and key not in history.started_at and self.runtime.live

    async def find_moved(self, frame: Frame) -> None:
        """Give such a call the key under which it is recorded, if there is one."""
        assert frame.parent
        await self.runtime.sequencer.wait(MOVED_RECORDS)
        key = self._moves.call_like(frame.name, frame.input_json, frame.path)
        if key:
            self._move(key, frame.parent, frame.key)
            frame.key = frame.scope = key

    def _move(self, key: str, parent: Frame, instead_of: str) -> None:
        self.claims.claim(key)
        self.history.fingerprints.pop(key, None)
        self.record(Placed(key, 0.0, parent.key, instead_of, instead_of))

    # Calls

    def restore(self, frame: Frame, fingerprint: str) -> bool:
        """Give a call what it spent and decided before, and say whether its start is on record already."""
        history = self.history
        key = frame.key
        if frame.parent and history.expected.get(frame.parent.key):
            self._check_order(frame, frame.parent)
        call = history.calls.get(key)
        if call is None:
            return False
        if history.fingerprints.get(key, fingerprint) != fingerprint:
            raise changed(frame.path)
        frame.scope = history.scopes.get(key, key)
        frame.charges += history.charges.get(key, ())
        if history.edits and key in history.edits:
            self._apply_edit(frame)
        timeout = history.outcomes.get(f"{key}:timeout")
        if timeout:
            frame.forced_error = recorded_error(timeout)
            fired = self.runtime.sequencer.wait(history.ended_at[timeout.key])
            fired.add_done_callback(lambda _: frame.interrupt())
        ended = self.ended_at(frame) is not None or bool(frame.parent and frame.parent.replayed)
        ended = ended or self.footing.cancellation_stands(key)
        frame.replayed = ended and not self.lenient
        return ended and call.digest == fingerprint and call.path == frame.path

    def _apply_edit(self, frame: Frame) -> None:
        edit = self.history.edits[frame.key]
        if edit.kind == "input":
            frame.take_input(edit.value)
        else:
            frame.given_result = Result(codec(frame.flow.final_type).coerce(plain(edit.value)))

    def _check_order(self, frame: Frame, parent: Frame) -> None:
        """Refuse a call that takes the place of another, since a function's body is not in its fingerprint.

        Where the function starts tasks or sets timers, which call comes next is a matter of timing and proves nothing.
        """
        expected = self.history.expected[parent.key]
        if expected.pop(frame.path, None) is not None or frame.key in self.history.calls:
            return
        if frame.group is not None or frame.in_step or frame.cleanup or parent.own_tasks is not None:
            return
        if not self.runtime.sequencer.has_own_timers():
            raise changed(f"{next(iter(expected))} (now {frame.name})")
        expected.clear()

    def ended_at(self, frame: Frame) -> int | None:
        """The position of the call's end, if an earlier attempt saw it end by itself."""
        end = self.history.ends.get(frame.key)
        return self.history.ended_at[frame.key] if end and end.status != "cancelled" else None

    def leave(self, frame: Frame, result: Result[Any]) -> bool:
        """Note that a call has ended, and say whether the journal has that end already."""
        history = self.history
        if frame.key not in history.calls:
            self._cursors.pop(frame, None)
            return False
        end = history.ends.get(frame.key)
        as_before = end is not None and end.status == result.status
        # A call that is cut short may not have come as far as it did before, which was a matter of timing.
        stopped_with_others = frame.group is not None and (result.error is None or result.error.fatal)
        cut_short = result.status != "completed" and (as_before or stopped_with_others or not frame.parent)
        if not cut_short and result.status != "paused":
            self.abandon_rest(frame)
        self._cursors.pop(frame, None)
        if not (end and as_before and frame.replayed):
            return False
        result.duration = end.time - history.calls[frame.key].time
        return True

    def abandon_rest(self, frame: Frame) -> None:
        """A call will make none of the entries that it has not come to."""
        self._cursor(frame).abandon_rest()

    # Effects

    async def recall(self, request: EffectRequest) -> EffectEnded | None:
        """The effect's recorded outcome once its turn has come, or `None` when it is time to do it."""
        history = self.history
        frame = request.frame
        if self._may_have_moved(request.key) and not request.about and not frame.in_step:
            await self._find_moved_effect(request)
        outcome = history.outcomes.get(request.key)
        if outcome and outcome.status != "cancelled" and not self._has_perished(request):
            position = history.ended_at[request.key]
            if not self._is_next(position):
                await self.runtime.sequencer.wait(position)
                self._pass_entries(position, unclaimed_too=True)
            return outcome
        try:
            if history.cancelled_at:
                await self._wait_to_be_cancelled(request)
            await self.runtime.sequencer.wait(NEW_WORK)
        except asyncio.CancelledError:
            if request.key in history.cut_off_at:
                await self.runtime.hand_on_cancellation(history.cut_off_at[request.key])
            raise
        return None

    async def withhold_if_unseen(self, request: EffectRequest) -> None:
        """A call that was cancelled while its last outcome was being stored never saw it, and is not to see it now."""
        frame = request.frame
        was_cancelled = frame.key in self.history.cancelled_at and not frame.flow.runs_own_code
        if was_cancelled and self.history.entries(frame.key)[-1:] == [request.key]:
            await self._wait_to_be_cancelled(request)

    async def _find_moved_effect(self, request: EffectRequest) -> None:
        effect = request.effect
        await self.runtime.sequencer.wait(MOVED_RECORDS)
        # A reading of the world or the clock stands only for one at the same place.
        anywhere = effect.kind == "model" or not effect.idempotent
        frame = request.frame
        key = self._moves.effect_like(effect.kind, request.digest, frame.name, frame.path, anywhere=anywhere)
        if key:
            self._move(key, request.frame, request.key)
            request.key = request.frame.last_effect = key

    def _has_perished(self, request: EffectRequest) -> bool:
        parent = request.frame.parent
        if not (request.effect.perishable and self.runtime.live and parent):
            return False
        return all(self.ended_at(above) is None for above in parent.lineage())

    def _is_next(self, position: int) -> bool:
        """Whether an outcome can be given at once, because nothing before it can be asked for or still be at work."""
        sequencer = self.runtime.sequencer
        if sequencer.line or self.runtime.calls_with_tasks:
            return False
        return self._pass_entries(position, unclaimed_too=False)

    def _pass_entries(self, position: int, *, unclaimed_too: bool) -> bool:
        """Move on over the entries before `position`, and say whether that left none."""
        order = self.history.entries_in_order
        while self._entries_passed < len(order):
            key = order[self._entries_passed]
            if self.history.started_at[key] > position:
                break
            if not (unclaimed_too or key in self.claims.claimed):
                return False
            self._entries_passed += 1
        return True

    async def _wait_to_be_cancelled(self, request: EffectRequest) -> None:
        """Work that the flow cancelled and went on without does not restart. It waits to be cancelled again.

        That happens at once where a record caused it, as in a race. Where a timer of the flow's own did, as in
        `asyncio.wait_for`, the timer has to run again. If neither comes, the flow has gone another way.
        """
        history = self.history
        lineage = list(request.frame.lineage())
        keys = [request.key, *(frame.key for frame in lineage[:-1])]
        for key, canceller in reversed(list(zip(keys, lineage, strict=True))):
            if key in self._resumed or not self.footing.cancellation_stands(key):
                continue
            position = history.cancelled_at[key]
            await self.runtime.sequencer.wait(position)
            if history.calls[canceller.key].kind == FLOW_FUNCTION:
                only_of = partial(self._once_all_is_made, position, canceller)
                await self.runtime.wait_for_own_timers(position, self.elapsed_at(key), lambda: False, only_of)
            self._go_on_after_all(lineage, keys, canceller)
            return

    def _once_all_is_made(self, position: int, call: Frame) -> Frame | None:
        """The call, if the flow has made every entry before `position`. To come to one, it may need any other timer."""
        history = self.history
        order = history.entries_in_order
        while self._entries_made < len(order) and history.started_at[order[self._entries_made]] < position:
            key = order[self._entries_made]
            if key not in self.claims.claimed and not any(map(self._is_never_made, history.lineage(key))):
                return None
            self._entries_made += 1
        return call

    def _is_never_made(self, key: str) -> bool:
        return key in self.history.nested or key in self.claims.abandoned

    def elapsed_at(self, key: str) -> float:
        """How long the attempt had lasted when a call or an effect was cancelled, or a side effect began."""
        history = self.history
        record = history.ends.get(key) or history.outcomes.get(key)
        if record is None or record.status != "cancelled":
            record = history.begins.get(key)  # type: ignore[assignment]
        if record is None:
            return 0.0
        return record.elapsed if record.elapsed is not None else record.time - history.definition.time

    def _go_on_after_all(self, lineage: list[Frame], keys: list[str], canceller: Frame) -> None:
        self._resumed.update(keys)
        self.history.expected.pop(canceller.key, None)
        if canceller.flow.runs_own_code:
            self.abandon_rest(canceller)
        for frame in lineage:
            frame.replayed = False

    def before_acting(self) -> None:
        """An effect that acts is about to be done, or to be given its result."""
        abandoned = self.claims.in_order_abandoned[self._abandoned_recorded :]
        self._abandoned_recorded += len(abandoned)
        keys = [key for key in abandoned if key in self.claims.abandoned and key not in self.history.passed_by]
        if keys:
            self.record(Abandoned("", 0.0, keys))
        self._distrust_reads()

    def _distrust_reads(self) -> None:
        """The world is about to change, so what later steps read from it before no longer holds.

        After a change of definition that goes for every idempotent step. A retry leaves the other items of its loop or
        fan-out alone, and has only the checks done again.
        """
        history = self.history
        if not self._reads_trusted or not (history.changes_allowed or self.lenient):
            return
        self._reads_trusted = False
        kinds = ("check", "idempotent", "keyed") if history.changes_allowed else ("check",)
        stale = [
            key
            for key, begin in history.begins.items()
            if begin.status in kinds
            and history.completed(key)
            and key not in history.side_effects
            and key not in self.claims.claimed
        ]
        if stale:
            self.record(Voided("", 0.0, "stale", stale))


def recorded_error(outcome: EffectEnded) -> StrettoError:
    """The error of a failed outcome, which knows where it is recorded."""
    error = StrettoError.from_json(outcome.value)
    error.records.add(outcome.key)
    return error
