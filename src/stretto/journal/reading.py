"""The `Result` of an attempt that is over, without doing or writing anything."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..core.errors import StrettoError
from ..core.flow import AnyFlow, Options
from ..core.frame import ROOT
from ..core.result import Result
from ..core.values import codec, plain
from .attempt import Attempt
from .info import RunInfo
from .outcomes import output_json
from .read_only import ReadingRuntime, ReadOnlyLog
from .reader import StepInfo, read_steps
from .records import CallEnded, Record, Voided
from .waiting import Answers


def without_final_void(records: Sequence[Record]) -> Sequence[Record]:
    """The records with the last attempt's failure still standing, rather than marked to be tried again."""
    return records[:-1] if records and isinstance(records[-1], Voided) and records[-1].kind == "retry" else records


async def read_result(
    flow: AnyFlow,
    input: Any,
    log: ReadOnlyLog,
    options: Options,
    whole_records: Callable[[], Sequence[Record]],
    *,
    waits_for_timers: bool = False,
) -> tuple[Result[Any], bool]:
    """What the last attempt at a run gave, and whether the flow's code came to that again.

    The flow is replayed, because only its code can rebuild typed outputs and a pattern's own kind of result. If it goes
    another way, the result is made from the records alone, and its steps hold plain JSON.
    """
    info = log.info
    assert info
    runtime = ReadingRuntime(log, replace(info, budget=None), Answers(options.get("answers") or {}, None))
    runtime.waits_for_timers = waits_for_timers
    attempt = Attempt(runtime, flow, input, {"deps": options.get("deps"), "model": options.get("model")}, whole_records)
    result = await attempt.run(None)
    if _is_as_recorded(result, info, log.records):
        return result, True
    result = recorded_result(info, whole_records())
    if result.ok:
        with suppress(ValueError, StrettoError):
            result.best = codec(flow.final_type).load(result.best)
    return result, False


def recorded_result(info: RunInfo, records: Sequence[Record]) -> Result[Any]:
    """How a run stands, without its flow. The outputs are plain JSON, and there is no best draft."""
    root = read_steps(without_final_void(records))
    result = _plain_result(root, info.id) if root else Result[Any]()
    result.run_id = info.id
    result.status = info.status  # type: ignore[assignment]
    result.pending = info.pending
    result.error = StrettoError.from_json(info.error) if info.error else None
    return result


def _is_as_recorded(result: Result[Any], info: RunInfo, records: Sequence[Record]) -> bool:
    if result.status != info.status:
        return False
    if result.error:
        return bool(info.error) and result.error.code == info.error["code"]
    if not result.ok:
        return [question.id for question in result.pending] == [question.id for question in info.pending]
    end = next(record for record in reversed(records) if isinstance(record, CallEnded) and record.key == ROOT)
    return bool(output_json(result) == end.value)


def _plain_result(step: StepInfo, run_id: str) -> Result[Any]:
    steps = [_plain_result(each, run_id) for each in step.steps]
    result = Result(plain(step.output), verified=step.verified, steps=steps)
    result.name = step.name
    result.path = step.path
    result.run_id = run_id
    result.status = step.status  # type: ignore[assignment]
    result.error = StrettoError.from_json(step.error) if step.error else None
    result.duration = step.ended - step.started if step.ended else 0
    result._charges = step.charges
    own = [f"{step.path}: {event.value['text']}" for event in step.events if event.kind == "warning"]
    result.warnings = [*(warning for each in steps for warning in each.warnings), *own]
    return result
