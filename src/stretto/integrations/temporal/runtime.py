"""The runtime inside a workflow: it sends each effect that touches the world to an activity."""

from __future__ import annotations

import asyncio
import json
import zlib
from collections import Counter
from datetime import timedelta

from temporalio import exceptions, workflow
from temporalio.common import RetryPolicy

from ...core.errors import StrettoError
from ...core.frame import Frame, queued
from ...core.limiter import Limiter
from ...core.runtime import Effect, EffectRequest, RunContext
from ...core.usage import Usage
from ...core.values import Json
from ...journal.info import RunInfo
from ...journal.records import WAITS
from ...journal.runtime import JournalRuntime
from ...journal.stores.protocol import Log
from ...journal.waiting import Answers
from ...models.calling import ModelCall
from .activity import EffectReport, RemoteEffect, WorkerSetup
from .budgets import StepReservations
from .pacing import CommandPacer, HistoryRoom
from .wire import BUDGETED_QUEUE, KEEP_ACTIVITY, MAX_PAYLOAD, PERFORM_ACTIVITY, encoded, payload

IN_WORKFLOW = (*WAITS, "clock", "random")
"""Kinds of effect that need no worker."""
MAX_IN_FLIGHT = 500
"""Effects of one run, and as many requests inside them. Temporal allows 2,000 pending activities."""
MAX_LOSSES = 3
"""Of its worker, after which an idempotent effect fails."""
HEARTBEAT_TIMEOUT = timedelta(seconds=12)
"""After which a silent worker is taken for dead."""


class WorkerLost(StrettoError):
    """Every worker that took an effect died or stopped before it had finished."""

    code = "worker_lost"


class _NoOutcome(BaseException):
    """An effect's worker was lost. This is no `Exception`, which would be recorded as the effect's failure."""


class TemporalRuntime(JournalRuntime):
    """One attempt at a run, in one execution of its workflow."""

    isolated = True

    def __init__(self, log: Log, info: RunInfo, answers: Answers, setup: WorkerSetup, largest_report: int) -> None:
        super().__init__(log, info, answers)
        self.history_is_full = False
        """The attempt was wound down only so that a new execution can carry it on."""
        self.pacer = CommandPacer()
        self.room = HistoryRoom(largest_report, self._is_ending, self._wind_down_for_room)
        self.reservations: dict[str, StepReservations] = {}
        """Of the effects in flight, by try id."""
        self.reservation_slots = Limiter(MAX_IN_FLIGHT)
        self._effect_slots = Limiter(MAX_IN_FLIGHT)
        self._setup = setup
        self._limiters: dict[Limiter, Limiter] = {}
        self._losses: Counter[str] = Counter()

    def now(self) -> float:
        return self.loop.time()

    def limiter(self, shared: Limiter) -> Limiter:
        return self._limiters.setdefault(shared, Limiter(shared.size))

    async def do(self, request: EffectRequest) -> Json:
        if request.effect.kind in IN_WORKFLOW:
            await self.room.wait_if_full()
            return await self.do_here(request)
        while True:
            try:
                async with self._effect_slots, self.room.for_activity(_size_of(request.effect)):
                    return await self.do_here(request)
            except _NoOutcome:
                answer = await self.guards.after_loss(request)
            if answer:
                return self.record_given(request, answer)

    async def execute(self, effect: Effect, context: RunContext) -> Json:
        if effect.kind in IN_WORKFLOW:
            return await effect.perform(context)
        if effect.pure:
            return await self._compute_once(effect, context)
        task = asyncio.current_task()
        assert task
        cancelling = task.cancelling()
        report = await self._perform_on_a_worker(effect, context)
        if report.value is not ...:
            return report.value
        if task.cancelling() > cancelling:
            raise asyncio.CancelledError
        if report.error:
            raise StrettoError.from_json(report.error)
        self._losses[context.key] += 1
        if effect.idempotent and self._losses[context.key] >= MAX_LOSSES:
            reason = f" ({report.lost})" if report.lost else ""
            message = f"{MAX_LOSSES} workers in a row died or stopped during this{reason}"
            raise WorkerLost(message, fix="See their logs. Keep blocking work out of async functions. Then resume.")
        raise _NoOutcome

    def waits_have_changed(self) -> bool:
        """Whether the run's summary shows other questions or waits than those that are open."""
        if self.paused:
            return False  # the attempt has ended, and says itself what is left open
        same_questions = tuple(self.info.pending) == tuple(self.answers.open.values())
        return not same_questions or tuple(self.info.waits) != tuple(self.waits.open.values())

    def describe_waits(self) -> None:
        """Have the run's summary show the questions and waits that are open."""
        self.info.pending = tuple(self.answers.open.values())
        self.info.waits = tuple(self.waits.open.values())
        self.log.describe(self.info)

    def _is_ending(self) -> bool:
        if self.paused or workflow.cancellation_reason() is not None:
            return True
        return self.root.closed or self.root.forced_error is not None

    def _wind_down_for_room(self) -> None:
        self.history_is_full = True
        self.wind_down()

    async def _compute_once(self, effect: Effect, context: RunContext) -> Json:
        """A replay of the workflow computes another value, so the first one passes through the history."""
        text = encoded(await effect.perform(context))
        await self.pacer.wait_to_send(len(text))
        kept = await workflow.execute_activity(
            KEEP_ACTIVITY, text, activity_id=context.key, start_to_close_timeout=timedelta(minutes=1)
        )
        return json.loads(kept)

    async def _perform_on_a_worker(self, effect: Effect, context: RunContext) -> EffectReport:
        """Have a worker do the effect, and tell `context` what it would know had it been done here."""
        frame = context.frame
        try_id = f"{context.key}.{self._losses[context.key]}"
        reservations = self.reservations[try_id] = StepReservations(self, frame, try_id)
        try:
            report = await self._run_activity(effect, context, try_id)
        finally:
            del self.reservations[try_id]
        context.keyed = report.keyed
        for name, data in report.events:
            frame.note(name, data)
        for text in report.warnings:
            frame.warn(text)
        charges = reservations.close(report.usage, lost=bool(report.lost))
        if charges:
            context.usage = charges[0] if len(charges) == 1 else Usage.sum(charges)
        # A worker that reports no usage knows that no request was sent, so no estimate is due.
        sent_no_request = not (effect.acts or report.lost or charges)
        context.waiting = report.unsent or sent_no_request
        return report

    async def _run_activity(self, effect: Effect, context: RunContext, try_id: str) -> EffectReport:
        """Cancelled, this still waits for the report, so that no work outlives its call."""
        context.waiting = True  # until the queue below has been left
        remote = RemoteEffect.of(effect, context, try_id, self.info, self._setup.names)
        argument = payload(vars(remote), "this request")
        with queued():
            await self.pacer.wait_to_send(len(argument.payload.data))
        try:
            result = await workflow.execute_activity(
                PERFORM_ACTIVITY,
                argument,
                activity_id=context.key,  # replay compares it, so no effect can get the outcome of another
                summary=context.path[-200:],
                task_queue=self._task_queue_for(effect, context.frame),
                start_to_close_timeout=timedelta(days=365),
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=RetryPolicy(maximum_attempts=1),
                cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            )
        except exceptions.ActivityError as error:
            return _report_for(error)
        if isinstance(result, bytes):
            self.room.note_report(len(result))
            return EffectReport(**json.loads(zlib.decompress(result)))
        self.room.note_report(len(encoded(result)))
        return EffectReport(**result)

    def _task_queue_for(self, effect: Effect, frame: Frame) -> str | None:
        main = workflow.info().task_queue
        if isinstance(effect, ModelCall) and effect.model.provider in self._setup.rate_limited:
            return f"{main}.{effect.model.provider}"
        if frame.ledgers and effect.estimate:
            # Steps may fill every place on the main queue while they wait for what this holds of a budget.
            return f"{main}.{BUDGETED_QUEUE}"
        return None


def _report_for(error: exceptions.ActivityError) -> EffectReport:
    """What is known of an effect whose activity gave no result."""
    cause = error.cause
    if isinstance(cause, exceptions.CancelledError) and not error.started_event_id:
        return EffectReport(unsent=True)
    report = EffectReport(lost=str(cause or error))
    if isinstance(cause, exceptions.TimeoutError) and cause.last_heartbeat_details:
        report.usage = cause.last_heartbeat_details[0]
    return report


def _size_of(effect: Effect) -> int:
    """About how many bytes an effect takes on its way to a worker."""
    if not isinstance(effect, ModelCall):
        return min(len(encoded(effect.input)), MAX_PAYLOAD)
    size = 0
    for message in effect.request.messages:  # its `input` has only those that the journal has not seen
        size += len(message.text) + sum(len(file.data) for file in message.files)
    return min(size, MAX_PAYLOAD)
