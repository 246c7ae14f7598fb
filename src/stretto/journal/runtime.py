"""The runtime that does effects in this process and journals them."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any, final

from ..core.budget import Reservation, reserve
from ..core.cleanup import recorded_at
from ..core.concurrency import Group
from ..core.errors import FlowTimeout, StoreError, StrettoError
from ..core.events import Finished, Started
from ..core.folds import Folds
from ..core.frame import Frame, performing, queued
from ..core.limiter import Limiter
from ..core.questions import Answer, Asking, Question
from ..core.result import Result
from ..core.runtime import Effect, EffectRequest, Matcher, RunContext
from ..core.stopping import Catches, stop
from ..core.structure import structure_of
from ..core.values import Json
from .guards import Guards
from .history import is_partial
from .info import RunInfo, Wait
from .outcomes import output_json, recordable, repeatability, settle
from .pausing import Pausing
from .records import FORMAT, WAITS, CallEnded, CallStarted, EffectBegun, EffectEnded, EventNoted, OutcomeStatus, Record
from .replay import Replay, recorded_error
from .sequencer import NEW_WORK, Sequencer
from .stores.protocol import Log, synced
from .timers import TimerOwner
from .waiting import Answers, Waits, idle

LONGEST_WITHOUT_A_TURN = 0.05
"""Seconds after which a run whose effects never wait lets the loop turn, so that it can be cancelled."""


class JournalRuntime:
    """One attempt at a run.

    A subclass may override what is under "The seam", to do effects elsewhere or not at all. The rest is final.
    """

    root: Frame

    # The seam

    isolated = False
    """Other runs in this process must not affect what this one decides."""
    checks_definitions = True
    """A resume refuses a changed definition."""
    live = True
    """It may do effects, and does not only read a journal."""
    allows_folding = True
    """It need not see the calls and events of earlier attempts' finished items."""
    paused: bool
    """The attempt is being wound down, and leaves no trace of that. An override may say so earlier, never later."""

    def now(self) -> float:
        """The time, as in `time.time()`."""
        return time.time()

    def limiter(self, shared: Limiter) -> Limiter:
        """What stands for a process-wide limit in this run."""
        return shared

    def make_matcher(self, replay: Replay) -> Matcher:
        """What gives a resumed flow's calls and effects their keys."""
        return replay

    def check_call(self, frame: Frame) -> None:
        """Called once a call's start is recorded. An error that it raises fails the call."""

    def do(self, request: EffectRequest) -> Coroutine[Any, Any, Json]:
        """Do an effect that no record answers. An override may wait or refuse first, and then calls `do_here`."""
        return self.do_here(request)

    def execute(self, effect: Effect, context: RunContext) -> Awaitable[Json]:
        """Do the work itself, between the records of its start and its outcome."""
        return effect.perform(context)

    async def wait_for_own_timers(
        self, position: int, seconds: float, enough: Callable[[], bool], only_of: TimerOwner | None = None
    ) -> None:
        """As `Sequencer.wait_for_own_timers`."""
        await self.sequencer.wait_for_own_timers(position, seconds, enough, only_of)

    # Setting up and ending

    def __init__(self, log: Log, info: RunInfo, answers: Answers) -> None:
        self.log = log
        self.write: Callable[[Record], None] = log.append
        """Adds to the journal, until the run pauses: winding it down is not something that happened."""
        self.info = info
        self.answers = answers
        self.run_id = info.id
        self.format = FORMAT
        self.loop = asyncio.get_running_loop()  # kept, because asking for it takes a system call on Python 3.11
        self._pausing = Pausing(self)
        self.sequencer = Sequencer(self, self._pausing.pause_if_stuck)
        self.guards = Guards(self)
        self.catches = Catches()
        self.groups: dict[Group, None] = {}
        self.shared: dict[type, Any] = {}
        self.calls_with_tasks = 0
        self.replay: Replay | None = None
        self.matcher: Matcher | None = None
        self.folds: Folds | None = None
        self.writes_folds = False
        """The store gains by it, since it leaves folded items out when it reads a run for a resume."""
        self.paused = False
        self.pending: tuple[Question, ...] = ()
        """The questions that were open when it paused."""
        self.waiting_for: tuple[Wait, ...] = ()
        """The same, of times and signals."""
        self.waits = Waits(answers)
        self.suspend_on: asyncio.Event | None = None
        self.suspended = False
        """It is holding work back because of `suspend_on`."""
        self.work_under_way = 0
        self.shares_commits = False
        """None of the user's code runs between effects, so a reply can share a commit with whatever comes next."""
        self._owes_a_commit = False
        self._last_position = len(log.records)
        self._began = self.loop.time()
        self._last_turn = self.now()

    @final
    def resume_from(self, replay: Replay) -> None:
        """Answer the flow from the records of earlier attempts."""
        self.replay = replay
        self.sequencer.begin_replay(replay.history.length)
        self.matcher = self.make_matcher(replay)
        self.format = replay.history.definition.format

    @property
    def nonce(self) -> str:
        """Tells this run from every other, even one with the same id in another store."""
        return self.info.nonce

    def _stop_writing(self) -> None:
        self.paused = True
        self.write = lambda record: None

    @final
    def retire(self) -> None:
        """Break the cycles, so that an ended run is freed at once and not in some later pass of the collector."""
        self._pausing.close()
        self._stop_writing()  # a task that has outlived the run can do nothing more in it
        self.shared.clear()
        self.replay = None
        self.matcher = None
        self.folds = None
        self.catches = Catches()
        self.sequencer.close()
        del self.root, self.guards

    # Calls

    @final
    def enter(self, frame: Frame) -> None:
        """A call starts. Restores what earlier attempts at it spent and decided."""
        structure = structure_of(frame.flow)
        fingerprint = structure.outline.fingerprint
        if structure.own_data and self.format > 1:
            fingerprint += structure.own_data
        recorded = self.replay and self.replay.restore(frame, fingerprint)
        frame.started = self.now()
        kind = type(frame.flow).__name__
        if not recorded:
            parent = frame.parent.key if frame.parent else ""
            input = frame.input_json
            self.write(
                CallStarted(frame.key, frame.started, parent, kind, input, fingerprint, frame.path, frame.cleanup)
            )
        if frame.listeners and not frame.replayed:
            frame.send(Started(kind, frame.input_json))
        self.check_call(frame)

    @final
    def leave(self, frame: Frame, result: Result[Any]) -> None:
        """A call has ended."""
        now = self.now()
        result.duration = now - frame.started
        if self.replay and self.replay.leave(frame, result):
            return
        end = CallEnded(frame.key, now, result.status, output_json(result), result.verified)
        if result.error:
            end.error = result.error.to_json()
            end.causes = recorded_at(result.error)
        elif result.status == "cancelled":
            end.elapsed = self._elapsed()
        self.write(end)
        if frame.listeners:
            frame.send(Finished(result.status, end.value, end.error, result.usage, result.duration))

    @final
    def note(self, frame: Frame, key: str, name: str, data: Json) -> bool:
        """Record an event, and say whether it is new."""
        if self.replay and key in self.replay.history.events:
            return False
        self.write(EventNoted(key, self.now(), frame.key, name, data))
        return True

    @final
    def time_out(self, frame: Frame) -> None:
        """Record that the call ran out of time, and stop it."""
        seconds = frame.flow.timeout
        error = FlowTimeout(
            f"timed out after {seconds:g} s", path=frame.path, fix="Raise its `timeout`.", seconds=seconds
        )
        key = f"{frame.key}:timeout"
        self.write(EffectEnded(key, self.now(), frame.key, "timeout", "failed", error.to_json()))
        error.records.add(key)
        frame.forced_error = frame.forced_error or error
        frame.interrupt()

    @final
    def ended_at(self, frame: Frame) -> int | None:
        """Where the call's end stands in the journal, if an earlier attempt saw it end."""
        return self.replay.ended_at(frame) if self.replay else None

    def _elapsed(self) -> float:
        return round(self.loop.time() - self._began, 3)

    # Effects

    @final
    def perform(self, request: EffectRequest) -> Coroutine[Any, Any, Json]:
        """The effect's outcome: the recorded one if there is one, otherwise a new one, recorded before it is used."""
        request.frame.last_effect = request.key
        if self.replay or request.effect.acts or self.paused or self.suspend_on:
            return self._recall_or_do(request)
        return self.do(request)

    async def _recall_or_do(self, request: EffectRequest) -> Json:
        if self.paused:
            await asyncio.sleep(0)  # code that catches this and calls again must not hold up the loop
            raise self.catches.insist_on(asyncio.CancelledError())
        self._adopt_task(request.frame)
        if self.replay:
            outcome = await self._recall(request, self.replay)
            if outcome and self.replay.history.cancelled_at:
                await self.replay.withhold_if_unseen(request)
            if outcome and outcome.status == "failed":
                raise recorded_error(outcome)
            if outcome:
                return outcome.value
        if self.suspend_on and self.suspend_on.is_set() and not (request.frame.parent and request.frame.parent.in_step):
            await self._hold_back(request.frame)
        if not request.effect.acts:
            return await self.do(request)
        answer = await self.guards.before(request)
        if self.replay:
            self.replay.before_acting()
        if answer:
            return self.record_given(request, answer)
        return await self.do(request)

    async def _hold_back(self, frame: Frame) -> None:
        """Wait for the pause. Under a timeout that has to be a wait for a turn, so that it does not fire meanwhile."""
        self.suspended = True
        with queued(), idle(frame, asleep=True):
            await self.loop.create_future()

    async def _recall(self, request: EffectRequest, replay: Replay) -> EffectEnded | None:
        """As `Replay.recall`, and the guards learn from it what they learnt when it happened."""
        if not request.effect.acts:
            return await replay.recall(request)
        try:
            outcome = await replay.recall(request)
        except asyncio.CancelledError:
            if request.key in replay.history.unfinished:
                self.guards.note_outcome(request, in_doubt=True)
            raise
        if outcome and (outcome.status == "completed" or is_partial(outcome)):
            self.guards.note_outcome(request, in_doubt=is_partial(outcome))
        if outcome and request.frame.failed_checks and not request.effect.idempotent:
            request.frame.failed_checks.allow()
        return outcome

    @final
    def record_given(self, request: EffectRequest, answer: Answer) -> Json:
        """Record the result that a person has given for an effect, in place of doing it."""
        self._begin(request, None)
        kind = request.effect.kind
        self.write(EffectEnded(request.key, self.now(), request.frame.key, kind, "completed", answer.value, keyed=True))
        self.guards.note_outcome(request, in_doubt=False)
        return answer.value

    def _adopt_task(self, frame: Frame) -> asyncio.Task[Any]:
        """The task that is making an effect, which from now on cannot outlive the call."""
        task = asyncio.current_task(self.loop)
        assert task
        if task is not frame.task:
            if frame.closed:
                raise asyncio.CancelledError
            frame.adopt_task(task)
        return task

    @final
    async def do_here(self, request: EffectRequest) -> Json:
        """Reserve, record the start, do the work, charge, record the outcome, and only then give it."""
        frame = request.frame
        effect = request.effect
        if self.paused:
            raise asyncio.CancelledError
        task = self._adopt_task(frame)
        cancelling = task.cancelling()
        context = RunContext(frame, request.key, request.retry_of)
        # `status` is always what to record if the effect were cut off at that point: "skipped" until the work starts,
        # as if it had never been asked for, "cancelled" while it runs, and then "completed". `settle` marks a failure.
        kind = "reservation"
        status: OutcomeStatus = "skipped"
        value = None
        reservation = None
        error: StrettoError | None = None
        cancelled_with = None  # the arguments only, since keeping the exception here would make a cycle
        enclosing = performing.get()
        token = performing.set(context)
        self.work_under_way += 1
        for deadline in frame.deadlines:
            deadline.count(working=+1)
        try:
            try:
                effect.prepare()
                if frame.ledgers:
                    reservation = await self._reserve(effect, context, enclosing)
                self._begin(request, reservation)
                kind = effect.kind
                if self._owes_a_commit or reservation or not effect.idempotent or effect.may_use_key:
                    await synced(self.log)
                    self._owes_a_commit = False
                status = "cancelled"
                value = await self.execute(effect, context)
                status = "completed"
            except (Exception, SystemExit) as raised:
                error = recordable(raised, effect, context)
            except asyncio.CancelledError as raised:
                if task.cancelling():
                    cancelled_with = raised.args
                else:
                    error = recordable(raised, effect, context)  # it awaited something of its own that was cancelled
            finally:
                performing.reset(token)
                outcome = EffectEnded(request.key, self.now(), frame.key, kind, status, value, context.usage)
                error = settle(context, effect, outcome, reservation, error)
                if effect.acts or status != "completed":
                    self._note_outcome(request, outcome)
                self.write(outcome)
            self._last_position += 1
            position = self._last_position  # outcomes are handed on in the order in which they were written
            if cancelled_with is not None or task.cancelling() > cancelling:  # or else the effect swallowed it
                await self.hand_on_cancellation(position)
                raise asyncio.CancelledError(*cancelled_with or ())
            commit = None if self.shares_commits and self._put_commit_off(request) else self.log.sync()
            if commit:
                await commit
            elif frame.deadlines or outcome.time > self._last_turn + LONGEST_WITHOUT_A_TURN:
                self._last_turn = outcome.time
                await asyncio.sleep(0)
            if self.calls_with_tasks:
                await self.sequencer.wait(position)
        finally:
            for deadline in frame.deadlines:
                deadline.count(working=-1)
            self.working(-1)
            if context.mail and effect.kind == "signal":
                self._allow_next_signal()
        if error:
            raise error
        return outcome.value

    def _put_commit_off(self, request: EffectRequest) -> bool:
        """Leave a reply's commit to the next effect or to the run's end, if nobody can see the reply before that.

        A crash in between is then the same as one during the commit. Says whether it was left.
        """
        is_alone = self.work_under_way == 1 and not self.groups
        is_left = is_alone and request.effect.kind == "model" and not request.frame.listeners
        self._owes_a_commit |= is_left
        return is_left

    @final
    async def hand_on_cancellation(self, position: int) -> None:
        """Wait for the turn of an effect that was cancelled, where the flow's code can see the order of outcomes.

        An effect takes time to wind down, and other outcomes may arrive meanwhile. A replay, in which it takes none,
        would otherwise end a race before an outcome that the run saw first.
        """
        if self.calls_with_tasks and not self.paused:
            with suppress(StoreError):  # closing the journal reports it
                await synced(self.log)  # as the earlier outcomes do before they ask for their turns
            await self.sequencer.wait(position)

    async def _reserve(self, effect: Effect, context: RunContext, enclosing: RunContext | None) -> Reservation | None:
        context.reservations = enclosing.reservations if enclosing and enclosing.frame.runtime.loop is self.loop else ()
        quote = effect.quote()
        if quote is None:
            return None
        reservation = await reserve(context.frame.ledgers, quote, context.reservations)
        context.max_tokens = reservation.max_tokens
        context.reservations += (reservation,)
        return reservation

    def _begin(self, request: EffectRequest, reservation: Reservation | None) -> None:
        effect = request.effect
        now = self.now()
        if self.replay and effect.kind in WAITS and request.key in self.replay.history.unfinished:
            if request.key not in self.replay.history.outcomes:
                return  # still the same wait, with the same deadline
            now = self.replay.history.unfinished[request.key].time  # so too here, but it is on record as cancelled
        usage = reservation.if_cut_off(effect.estimate) if reservation else effect.estimate
        request.begun = now
        begin = EffectBegun(request.key, now, request.frame.key, effect.kind, effect.input, request.digest, usage)
        if request.cleanup or request.about:
            begin.cleanup = request.cleanup
            begin.about = request.about
        if effect.acts:
            begin.status = repeatability(effect, request.frame)
            begin.elapsed = None if effect.idempotent else self._elapsed()
        self.write(begin)

    def _note_outcome(self, request: EffectRequest, outcome: EffectEnded) -> None:
        if outcome.status == "cancelled":
            outcome.elapsed = self._elapsed()
        if request.effect.acts and (outcome.status in ("completed", "cancelled") or is_partial(outcome)):
            self.guards.note_outcome(request, in_doubt=outcome.status != "completed")

    @final
    async def answer(self, asking: Asking, context: RunContext) -> Answer:
        """Wait for a person's answer."""
        question = asking.question(context.key, context.path, self._waiting_since(context, self.now()))
        return await self.answers.answer(asking, question, context)

    @final
    async def sleep(self, context: RunContext, seconds: float) -> None:
        """Wait until so many seconds after the effect first began."""
        now = self.now()
        await self.waits.sleep(context, seconds - (now - self._waiting_since(context, now)))

    @final
    async def receive(
        self, context: RunContext, name: str, check: Callable[[Any], Json], expires_in: float | None
    ) -> Json:
        """Wait for a signal."""
        since = self._waiting_since(context, self.now())
        return await self.waits.signal(context, name, check, None if expires_in is None else since + expires_in)

    def _allow_next_signal(self) -> None:
        """Once the run has settled. By then a race has cancelled its losers, which so leave their signals unread."""
        if not self.paused:
            settled = self.sequencer.wait(NEW_WORK)
            settled.add_done_callback(lambda _: self.waits.handing_on.release())

    def _waiting_since(self, context: RunContext, now: float) -> float:
        begun = self.replay.history.unfinished.pop(context.key, None) if self.replay else None
        return begun.time if begun else now

    @final
    async def side_by_side(self, questions: Sequence[Coroutine[Any, Any, None]]) -> None:
        """Ask several questions of the runtime's own at once."""
        tasks = [self.loop.create_task(question) for question in questions]
        try:
            await asyncio.gather(*tasks)
        finally:
            await stop(tasks)

    # Pausing

    @final
    def working(self, change: int) -> None:
        """Count work that will move on by itself. The run pauses only when there is none."""
        self.work_under_way += change
        if not self.work_under_way and self.is_waiting():
            self.sequencer.watch()

    @final
    def is_waiting(self) -> bool:
        """Whether some branch waits for a person, a signal, a time or the pause itself."""
        return bool(self.answers.pending or self.waits.open or self.suspended)

    @final
    def wind_down(self) -> None:
        """End this attempt without a trace: stop writing, and cancel every task. Only from a loop callback."""
        self.pending = tuple(self.answers.pending.values())
        self.waiting_for = tuple(self.waits.open.values())
        self._stop_writing()
        self.root.interrupt()
        self.sequencer.watch()
