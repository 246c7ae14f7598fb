"""What the caller makes of a journal: its refusals, events and `Result` are those of a local run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...core.errors import ReplayMismatch, StrettoError
from ...core.events import Emitted, Event, Finished, Started, Warned
from ...core.flow import AnyFlow, Options
from ...core.frame import Frame
from ...core.result import Result
from ...core.runtime import Effect
from ...core.store import Record
from ...core.usage import Usage
from ...core.values import Json, codec
from ...journal.running import run
from ...journal.runtime import JournalRuntime
from ...journal.steps import StepInfo, read_steps
from .journal import Journal
from .wire import Verdict


class _Admitted(BaseException):
    pass


class _Doorstep(JournalRuntime):
    def enter(self, frame: Frame) -> None:
        raise _Admitted


async def admitted(flow: AnyFlow, input: Any, run_id: str, options: Options, journal: Journal) -> Json:
    """The run's input as it is recorded. Raises whatever would keep a local run from starting."""
    store = await journal.store()
    with suppress(_Admitted):
        await run(
            flow, input, run_id, options | {"store": store, "detached": True}, runtime_type=_Doorstep, observed=False
        )
    return next(record.data for record in store.records(run_id) if record.type == "outline")


class _Reader(JournalRuntime):
    """Replays a run as of the moment when it ended or paused, and does nothing new."""

    live = False

    def now(self) -> float:
        return self.info.updated

    async def do(self, frame: Frame, effect: Effect, digest: str, key: str) -> Json:
        if effect.kind != "question":
            raise ReplayMismatch("the flow asks here for something that the workers did not do")
        return await super().do(frame, effect, digest, key)


async def result_of(flow: AnyFlow, journal: Journal, verdict: Verdict) -> Result[Any]:
    """What the attempt returned. What it raised is raised."""
    error = verdict.error and StrettoError.from_json(verdict.error)
    if not verdict.attempted:
        raise error
    info, records = journal.info, journal.records
    assert info
    if info.status == "failed" and records[-1].type == "void":  # it says what a resume is to try again
        records = records[:-1]
    options: Options = {"store": await journal.store(records), "detached": True}
    result: Result[Any] | None
    try:
        result = await run(flow, ..., info.id, options, runtime_type=_Reader, observed=False)
    except StrettoError as raised:
        same = error and raised.code == error.code
        error, result = (raised, getattr(raised, "result", None)) if same else (error, None)
    warnings = verdict.warnings
    if not result or (result.status, [*result.pending]) != (info.status, [*info.pending]):
        root = read_steps(records)
        assert root
        result = _plain_result(root, info.id)
        result.status, result.pending = info.status, info.pending  # type: ignore[assignment]
        with suppress(ValueError):
            result.best = codec(flow.final_type).coerce(result.best) if result.ok else None
        warnings = [
            *warnings,
            "this flow's code goes another way here than on the workers, so its steps hold plain JSON",
        ]
    result.warnings = warnings
    if error:
        error.result = result
        raise error
    return result


def _plain_result(step: StepInfo, run_id: str) -> Result[Any]:
    result = Result(step.output, verified=step.verified, steps=[_plain_result(each, run_id) for each in step.steps])
    result.name, result.path, result.run_id, result._charges = step.name, step.path, run_id, step.charges
    result.status, result.error = step.status, step.error and StrettoError.from_json(step.error)  # type: ignore[assignment]
    result.duration = step.ended - step.started if step.ended else 0
    return result


class Narrator:
    """Tells a growing journal as events, from the record numbered `first` on."""

    def __init__(self, listener: Callable[[Event], None], first: int) -> None:
        self._listener, self._first, self._read = listener, first, 0
        self._calls: dict[str, Record] = {}
        self._charges: defaultdict[str, list[Usage]] = defaultdict(list)

    def catch_up(self, records: list[Record]) -> None:
        for record in records[self._read :]:
            self._read += 1
            if (event := self._event(record)) and self._read > self._first:
                event.path = self._calls[record.parent if record.type == "event" else record.key].path
                event.time = record.time
                self._listener(event)

    def _event(self, record: Record) -> Event | None:
        if record.type == "call":
            self._calls[record.key] = record
            return Started(record.kind, record.value)
        if record.type == "end":
            status: Any = record.status
            usage, duration = Usage.sum(self._charges[record.key]), record.time - self._calls[record.key].time
            return Finished(status, record.value, (record.data or {}).get("error"), usage, duration)
        if record.type == "event":
            return Warned(record.value["text"]) if record.kind == "warning" else Emitted(record.kind, record.value)
        call = self._calls.get(record.parent)
        while call and record.type == "outcome" and record.usage:
            self._charges[call.key].append(record.usage)
            call = self._calls.get(call.parent)
        return None
