"""What the caller makes of a journal: its refusals, events and `Result` are those of a local run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...core.errors import StrettoError
from ...core.events import Emitted, Event, Finished, Started, Warned
from ...core.flow import AnyFlow, Options
from ...core.result import Result
from ...core.values import Json
from ...journal.attempt import Attempt
from ...journal.info import RunInfo
from ...journal.read_only import ReadOnlyLog
from ...journal.reader import RunReader
from ...journal.reading import read_result, without_final_void
from ...journal.records import CallEnded, CallStarted, EventNoted, Record
from ...journal.running import check_run
from ...journal.runtime import JournalRuntime
from ...journal.waiting import Answers
from .journal import SavedJournal
from .wire import AttemptReport


def checked_input(flow: AnyFlow, input: Any, run_id: str, options: Options, journal: SavedJournal) -> Json:
    """The run's input as it is recorded. Raises whatever would keep a local run from starting."""
    check_run(flow, options)
    log = ReadOnlyLog(journal.info, journal.records)
    info = journal.info or RunInfo(run_id, flow.name, 0.0, 0.0)
    runtime = JournalRuntime(log, info, Answers(options.get("answers") or {}, None))
    return Attempt(runtime, flow, input, options, lambda: log.records, journal.mailbox).recorded_input


async def result_of(flow: AnyFlow, journal: SavedJournal, report: AttemptReport) -> Result[Any]:
    """Return what the attempt returned, or raise what it raised."""
    error = StrettoError.from_json(report.error) if report.error else None
    if error and not report.attempted:
        raise error
    log = ReadOnlyLog(journal.info, without_final_void(journal.records))
    result, replayed = await read_result(flow, ..., log, {}, lambda: log.records, waits_for_timers=True)
    result.warnings = report.warnings
    if not replayed:
        warning = "this flow's code goes another way here than on the workers, so its steps hold plain JSON"
        result.warnings = [*report.warnings, warning]
    if error:
        if result.error and result.error.code == error.code:
            error = result.error  # it has its causes
        error.result = result
        raise error
    return result


class EventsFromRecords:
    """Gives a listener the events of a growing journal, leaving out those of its `first` records."""

    def __init__(self, listener: Callable[[Event], None], first: int) -> None:
        self._listener = listener
        self._first = first
        self._read = 0
        self._run = RunReader()

    def catch_up(self, records: list[Record]) -> None:
        """Give the listener the events of the records that are new since the last call."""
        for record in records[self._read :]:
            self._read += 1
            self._run.add(record)
            event = self._event(record) if self._read > self._first else None
            if event:
                call = record.parent if isinstance(record, EventNoted) else record.key
                event.path = self._run.steps[call].path
                event.time = record.time
                self._listener(event)

    def _event(self, record: Record) -> Event | None:
        match record:
            case CallStarted():
                return Started(record.kind, record.value)
            case CallEnded():
                step = self._run.steps[record.key]
                return Finished(record.status, record.value, record.error, step.usage, record.time - step.started)
            case EventNoted(kind="warning"):
                return Warned(record.value["text"])
            case EventNoted():
                return Emitted(record.kind, record.value)
        return None
