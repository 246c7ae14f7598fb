"""An effect on its way to a worker, the activity that does it there, and the report that comes back."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from temporalio import activity
from temporalio.common import RawValue

from ...core.budget import Budget, Ledger
from ...core.calls import bind_to_task
from ...core.deadline import Deadline
from ...core.errors import DefinitionError, LimitExceeded, NotRecordable, StrettoError
from ...core.flow import Flow
from ...core.frame import Frame, current
from ...core.runtime import Effect, EffectRequest, RunContext
from ...core.settings import DEPS, MODEL, PERMITS
from ...core.values import Json, codec
from ...journal.info import RunInfo
from ...journal.read_only import ReadOnlyLog
from ...journal.records import EffectEnded, EventNoted, Record
from ...journal.runtime import JournalRuntime
from ...journal.stores.protocol import Log
from ...journal.waiting import Answers
from ...templates import INPUTS
from .budgets import ReservationClient
from .effects import close_effect, dump_effect, dump_model, load_effect, load_model
from .names import ObjectNames
from .wire import compressed_if_large, payload

HEARTBEAT = 1.0
"""Seconds. A cancellation reaches an activity only in the reply to one."""
_NOT_SENT = (DEPS.name, MODEL.name, PERMITS.name)


@dataclass
class WorkerSetup:
    """What a worker brings to the runs that it serves."""

    names: ObjectNames
    deps: Any = None
    model: Any = None
    rate_limited: Collection[str] = ()
    """The providers that have a rate, and so a task queue, of their own."""
    reservations: ReservationClient = field(default_factory=ReservationClient)


@dataclass
class RemoteEffect:
    """An effect, with what it needs to know of its run, as JSON. The fields' names are in stored histories."""

    path: str
    effect: Json
    key: str
    tab: str
    """The try id, under which it reserves for the requests that it makes."""
    repeatable: bool
    run: list[Json]
    """The first four fields of the `RunInfo`, of which idempotency keys are made."""
    depth: int
    settings: dict[str, Json]
    model: Json
    budgets: list[Json]
    """The limits, the spending and the scope of each budget around it."""
    seconds: float | None
    """Until the nearest timeout."""
    retry_of: str = ""

    @staticmethod
    def of(effect: Effect, context: RunContext, try_id: str, info: RunInfo, names: ObjectNames) -> RemoteEffect:
        """What a workflow sends for an effect that one of its calls makes."""
        frame = context.frame
        return RemoteEffect(
            path=frame.path,
            effect=dump_effect(effect, context, names),
            key=context.key,
            tab=try_id,
            repeatable=effect.idempotent,
            run=[info.id, info.flow, info.created, info.created],
            depth=frame.depth,
            settings=_settings_to_send(frame),
            model=dump_model(MODEL.get(frame), names),
            budgets=[[ledger.budget.limits, ledger.spent, ledger.scope] for ledger in frame.ledgers],
            seconds=min((deadline.left for deadline in frame.deadlines), default=None),
            retry_of=context.retry_of,
        )


def _settings_to_send(frame: Frame) -> dict[str, Json]:
    settings = {}
    for name, value in frame.settings.items():
        if name in _NOT_SENT:
            continue
        if name == INPUTS.name and not frame.in_step:
            continue  # only a step may run a template
        with suppress(NotRecordable):
            settings[name] = codec(Any).dump(value)
    return settings


@dataclass
class EffectReport:
    """What an effect gave or raised, and what it used. With neither a value nor an error, it was cut off.

    The fields' names are in stored histories.
    """

    value: Json = ...
    error: Json = None
    usage: dict[str, Json] = field(default_factory=dict)
    """Of the effect and each request that it made, by key."""
    warnings: list[str] = field(default_factory=list)
    events: list[Json] = field(default_factory=list)
    """The name and data of each event that it emitted."""
    keyed: bool = True
    """It may have read its idempotency key."""
    unsent: bool = False
    """It was cut off while it waited, so it is known not to have happened."""
    lost: str = ""
    """If no worker reported, what Temporal said. `usage` is then from the last heartbeat."""

    def to_payload(self) -> RawValue:
        """The activity's result, or `LimitExceeded`."""
        fields = {name: value for name, value in vars(self).items() if value is not ...}
        return compressed_if_large(payload(fields, "the result"))


async def perform_remote(remote: RemoteEffect, setup: WorkerSetup) -> RawValue:
    """Do an effect, and give its `EffectReport`. The activity itself fails only if its worker dies."""
    report = EffectReport(keyed=False)
    runtime = _ActivityRuntime(_ReportingLog(remote.key, report), remote, setup.reservations)
    frame = runtime.root = _frame_for(runtime, remote, setup.deps)
    current.set(frame)
    heartbeats = asyncio.create_task(_send_heartbeats(report))
    effect = Effect()  # stands for one that cannot be loaded
    try:
        try:
            MODEL.set(load_model(remote.model, setup.names))
            effect = load_effect(remote.effect, setup.names)
            value = await runtime.do(EffectRequest(frame, effect, "", remote.key, retry_of=remote.retry_of))
        finally:
            await close_effect(effect)
        if frame.forced_error:
            raise frame.forced_error
        report.value = value
    except StrettoError as error:
        report.error = (frame.forced_error or error).to_json()
    except asyncio.CancelledError:
        pass  # the workflow still needs to know what was used
    finally:
        frame.closed = True
        heartbeats.cancel()
    report.warnings = [text.removeprefix(f"{frame.path}: ") for text in frame.warnings or ()]
    return _within_limit(report, effect)


def _within_limit(report: EffectReport, effect: Effect) -> RawValue:
    """A report that is too large loses its events, and if that is not enough, becomes a failure."""
    with suppress(LimitExceeded):
        return report.to_payload()
    report.events = []
    try:
        return report.to_payload()
    except LimitExceeded as error:
        error.details["partial"] = effect.acts
        return EffectReport(error=error.to_json(), usage=report.usage, keyed=report.keyed).to_payload()


class _ReportingLog(ReadOnlyLog):
    """Keeps, of all that happens in an activity, what goes back to the workflow."""

    def __init__(self, key: str, report: EffectReport) -> None:
        super().__init__(None, ())
        self._key = key
        self._report = report

    def append(self, record: Record) -> None:
        report = self._report
        if isinstance(record, EventNoted) and record.parent == self._key and record.kind != "warning":
            report.events.append([record.kind, record.value])
        if not isinstance(record, EffectEnded):
            return
        report.keyed = report.keyed or record.keyed
        if record.usage:
            report.usage[record.key] = record.usage.to_json()
        if record.key == self._key:
            report.unsent = record.status == "skipped"


class _ActivityRuntime(JournalRuntime):
    """Does one effect of a workflow, and whatever that calls in turn."""

    def __init__(self, log: Log, remote: RemoteEffect, reservations: ReservationClient) -> None:
        super().__init__(log, RunInfo(*remote.run), Answers({}, None))
        self._remote = remote
        self._reservations = reservations

    def execute(self, effect: Effect, context: RunContext) -> Awaitable[Json]:
        remote = self._remote
        if context.key == remote.key:
            return effect.perform(context)
        if remote.repeatable and not effect.idempotent:  # it would start over with the step
            fix = "Make that step a @flow, or drop its idempotent=True."
            raise DefinitionError("on Temporal, an idempotent step cannot run a side effect inside it", fix=fix)
        if effect.kind == "signal":
            raise DefinitionError("on Temporal, a signal cannot reach the inside of a step", fix="Make it a @flow.")
        quote = effect.quote() if remote.budgets else None
        if quote:
            return self._reservations.perform(remote.tab, effect, quote, context)
        return effect.perform(context)


def _frame_for(runtime: _ActivityRuntime, remote: RemoteEffect, deps: Any) -> Frame:
    """A call like the one that made the effect. Whatever the effect runs joins it, and so is billed to it."""
    frame = Frame.root(runtime, Flow(), None, remote.path)
    bind_to_task(frame)
    frame.key = remote.key
    frame.scope = remote.key
    frame.depth = remote.depth
    frame.in_step = True
    frame.settings = remote.settings | {DEPS.name: deps}
    for limits, spent, scope in remote.budgets:  # these copies refuse what is sure not to fit, without asking
        ledger = Ledger(Budget(**limits), scope=scope)
        ledger.spent = spent
        frame.ledgers += (ledger,)
    if remote.seconds is not None:
        deadline = Deadline(frame, remote.seconds)
        deadline.close()  # it tells the effect how long it has, but the workflow enforces that
        frame.deadlines = (deadline,)
    return frame


async def _send_heartbeats(report: EffectReport) -> None:
    while True:
        await asyncio.sleep(HEARTBEAT)
        activity.heartbeat(dict(report.usage))  # so that what a dead worker spent is not forgotten
