"""An effect on its way to another worker, with what it needs to know of its run, and the activity that does it."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from temporalio import activity
from temporalio.common import RawValue

from ...core.budget import Budget, Ledger
from ...core.deadline import Deadline
from ...core.effects import configure
from ...core.errors import DefinitionError, LimitExceeded, NotRecordable, StrettoError
from ...core.flow import Flow
from ...core.frame import Frame, current
from ...core.runtime import Effect, RunContext
from ...core.store import RunInfo
from ...core.usage import Usage
from ...core.values import Json, codec
from ...journal.desk import Desk
from ...journal.memory import MemoryStore
from ...journal.runtime import JournalRuntime
from .catalogue import Catalogue
from .effects import dump_effect, dump_model, load_effect, load_model
from .wire import payload

HEARTBEAT = 1.0
"""Seconds. A cancellation reaches an activity only in the reply to one."""
_NOT_SENT = ("deps", "model", "seats")


@dataclass
class Service:
    """What a worker brings to the runs that it serves."""

    catalogue: Catalogue
    deps: Any = None
    model: Any = None
    queues: dict[str, str] = field(default_factory=dict)
    """The task queue of each provider whose rate is limited."""


def job_for(effect: Effect, context: RunContext, info: RunInfo, catalogue: Catalogue) -> RawValue:
    frame, settings = context.frame, {}
    for name, value in frame.settings.items():
        if name not in _NOT_SENT and (name != "inputs" or frame.inside):  # only a step may run a template
            with suppress(NotRecordable):
                settings[name] = codec(Any).dump(value)
    job = {
        "path": frame.path,
        "effect": dump_effect(effect, context, catalogue),
        "key": context.key,
        "repeatable": effect.idempotent,
        "run": [info.id, info.flow, info.created, info.created],
        "depth": frame.depth,
        "settings": settings,
        "model": dump_model(frame.settings.get("model"), catalogue),
        "budgets": [[ledger.budget.limits, ledger.spent, ledger.scope] for ledger in frame.ledgers],
        "seconds": min((deadline.left for deadline in frame.deadlines), default=None),
    }
    return payload(job, "this request")


async def do_job(job: Json, service: Service) -> RawValue:
    """What the effect gave or raised, and what it used. The activity itself fails only if its worker dies."""
    frame = await _stand_in(job, service)
    beating, acts = asyncio.create_task(_beat(frame)), False
    current.set(frame)
    try:
        async with AsyncExitStack() as cleanup:
            configure(model=load_model(job["model"], service.catalogue))
            effect = load_effect(job["effect"], service.catalogue, cleanup)
            acts = effect.acts
            reply = {"value": await frame.runtime.perform(frame, effect, "", job["key"])}
        if frame.doom:
            raise frame.doom
    except StrettoError as error:
        reply = {"error": (frame.doom or error).to_json()}
    except asyncio.CancelledError:
        reply = {}
    finally:
        frame.closed = True
        beating.cancel()
    spent = {"usage": _listed(frame.charges)}
    try:
        warnings = [text.removeprefix(f"{frame.path}: ") for text in frame.warnings or ()]
        return payload(reply | spent | {"warnings": warnings}, "the result")
    except LimitExceeded as error:
        error.details["partial"] = acts
        return payload({"error": error.to_json()} | spent, "the error")


class _Repeatable(JournalRuntime):
    """Inside an effect that may start over unasked. What it calls is not recorded, so that would start over too."""

    def begin(self, frame: Frame, effect: Effect, digest: str, key: str) -> None:
        if frame.parent and not effect.idempotent:
            fix = "Make that step a @flow, or drop its idempotent=True."
            raise DefinitionError("on Temporal, an idempotent step cannot run a side effect inside it", fix=fix)
        super().begin(frame, effect, digest, key)


async def _stand_in(job: Json, service: Service) -> Frame:
    """A call like the one that made the effect. Whatever the effect runs joins it, and so is billed to it."""
    info = RunInfo(*job["run"])
    runtime = (_Repeatable if job["repeatable"] else JournalRuntime)(
        await MemoryStore().open(info.id), info, Desk({}, None)
    )
    frame = runtime.root = Frame(runtime, None, Flow(), None, job["path"])
    task = asyncio.current_task()
    assert task
    frame.task, frame.key, frame.depth, frame.inside = task, job["key"], job["depth"], True
    frame.settings = job["settings"] | {"deps": service.deps}
    for limits, spent, scope in job["budgets"]:
        frame.ledgers += (ledger := Ledger(Budget(**limits), scope=scope),)
        ledger.spent = spent
    if job["seconds"] is not None:
        frame.deadlines = (deadline := Deadline(frame, job["seconds"]),)
        deadline.close()  # it tells the effect how long it has, but the workflow enforces that
    return frame


async def _beat(frame: Frame) -> None:
    while True:
        await asyncio.sleep(HEARTBEAT)
        activity.heartbeat(_listed(frame.charges))  # so that what a dead worker spent is not forgotten


def _listed(charges: Iterable[Usage]) -> Json:
    return [usage.to_json() for usage in charges]
