"""A run in one file of JSON Lines: a header with the format and the run's summary, and then the records.

An export travels, and people edit it. So, unlike the rows of a store, each field is checked as it is read.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

from msgspec import convert
from msgspec.structs import replace

from ..core.errors import RunError, StrettoError
from ..core.questions import Answer
from ..core.usage import Usage
from ..core.values import Json, plain
from ..text.hidden import hide_handed_on
from ..text.secrets import redact_data
from .info import RunInfo
from .records import FORMAT, CallStarted, Defined, EffectBegun, EffectEnded, EventNoted, Folded, Placed, Record

FilePath = str | os.PathLike[str]

MOST_BYTES = 2_000_000_000
LONGEST_LINE = 250_000_000
DEEPEST_CALL = 1000
_MAY_HOLD_SECRETS = ("path", "value", "input", "error", "data")


class Export(NamedTuple):
    """What an exported run holds."""

    info: RunInfo
    records: list[Record]


def redacted(info: RunInfo, records: Sequence[Record]) -> Export:
    """A run without the secrets in it."""
    # A fold only repeats other records, in a form in which a secret may have lost the name that gives it away. It stays
    # as an empty one, since some keys are made from positions.
    records = [replace(record, items=()) if isinstance(record, Folded) else record for record in records]
    summary, *entries = hide_handed_on(plain([info.to_json(), *(record.to_json() for record in records)]))
    for entry in entries:
        entry.update({name: redact_data(entry[name]) for name in _MAY_HOLD_SECRETS if name in entry})
    return Export(RunInfo.from_json(redact_data(summary)), [Record.from_json(entry) for entry in entries])


def write_export(info: RunInfo, records: Sequence[Record], file: FilePath) -> None:
    """Write a run to a file, with its secrets redacted."""
    export = redacted(info, records)
    write_lines({"run": export.info.to_json()}, (record.to_json() for record in export.records), file)


def write_lines(header: dict[str, Json], entries: Iterable[Json], file: FilePath) -> None:
    """Write the header, with the format added, and then each entry as a line of JSON."""
    try:
        with Path(file).open("w", encoding="utf-8") as stream:
            print(json.dumps({"stretto": FORMAT, **header}), file=stream)
            for entry in entries:
                print(json.dumps(entry), file=stream)
    except OSError as error:
        raise RunError(f"cannot write {file} ({error.strerror})", fix="Choose another path.") from None


def read_export(file: FilePath) -> Export:
    """The run in a file that `write_export` wrote, in this format or an earlier one. Any other raises `RunError`."""
    try:
        if Path(file).stat().st_size > MOST_BYTES:
            raise RunError(f"{file} is over {MOST_BYTES // 10**9} GB", fix="Export a smaller run.")
        with Path(file).open(encoding="utf-8-sig") as stream:
            return _Reader(str(file)).read(stream)
    except OSError as error:
        raise RunError(f"cannot read {file} ({error.strerror})", fix="Check the path.") from None


class _Reader:
    """Reads a line at a time, so that a file of another kind is refused at its first line, whatever its size."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._line_number = 0
        self._parents: dict[str, str] = {}

    def read(self, stream: TextIO) -> Export:
        entries = self._entries(stream)
        try:
            info = self._summary(next(entries, {}))
            records = [self._record(entry) for entry in entries]
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise self._refusal(f"line {self._line_number}: {_problem(error)}") from None
        if not (records and isinstance(records[0], Defined)):
            raise self._refusal("it does not begin with the run's definition")
        return Export(info, records)

    def _refusal(self, problem: str) -> RunError:
        fix = "Give a file that `stretto export` wrote, saved as UTF-8."
        return RunError(f"{self._name} is not an exported run ({problem})", fix=fix)

    def _entries(self, stream: TextIO) -> Iterator[Json]:
        while True:
            self._line_number += 1
            line = stream.readline(LONGEST_LINE + 1)
            if not line:
                return
            if len(line) > LONGEST_LINE:
                raise ValueError(f"it is over {LONGEST_LINE // 10**6} MB")
            if not line.isspace():
                yield json.loads(line)

    def _summary(self, header: Json) -> RunInfo:
        if header["stretto"] > FORMAT:
            problem = f"{self._name} has format {header['stretto']}, which is newer than ours"
            raise RunError(problem, fix="Upgrade Stretto.")
        if "session" in header:
            fix = "Export the run of one turn. `stretto sessions show` gives their ids."
            raise RunError(f"{self._name} is an exported session, and only a run can be replayed", fix=fix)
        convert(header["run"], RunInfo)
        info = RunInfo.from_json(header["run"])
        _check_usage(info.usage)
        return info

    def _record(self, entry: Json) -> Record:
        Record.check_json(entry)
        record = Record.from_json(entry)
        _check_contents(record)
        if isinstance(record, CallStarted | EffectBegun | EffectEnded | EventNoted | Placed):
            self._place(record)
        return record

    def _place(self, record: CallStarted | EffectBegun | EffectEnded | EventNoted | Placed) -> None:
        """Check that a record belongs in the tree of calls so far, and add it if it is a call."""
        is_outermost_call = isinstance(record, CallStarted) and not record.parent
        if not record.key or not (is_outermost_call or record.parent in self._parents):
            raise ValueError("it belongs to a call that is missing")
        above = record.parent
        depth = 0
        while above:
            if above == record.key:
                raise ValueError("it is inside itself")
            depth += 1
            if depth > DEEPEST_CALL:
                raise ValueError(f"it is inside more than {DEEPEST_CALL:,} calls")
            above = self._parents[above]
        has_moved = isinstance(record, Placed) and record.key in self._parents
        if isinstance(record, CallStarted) or has_moved:
            self._parents[record.key] = record.parent


def _check_contents(record: Record) -> None:
    """Check the fields that may hold any JSON, where replay itself reads them."""
    if isinstance(record, EffectBegun | EffectEnded) and record.usage:
        _check_usage(record.usage)
    match record:
        case Defined(input={"input": _} | {"arguments": dict()}):
            pass
        case Defined():
            raise ValueError("it does not have the run's input")
        case EffectEnded(status="failed"):
            StrettoError.from_json(record.value)
            _check_details(record.value)
        case EffectEnded(status="completed", kind="question"):
            convert(record.value, Answer)
            Answer(**record.value)  # which refuses an unknown field


def _check_details(error: dict[str, Json]) -> None:
    """An error's details become its attributes, so none may take the place of one that the runtime relies on."""
    for name in error:
        if name in ("causes", "details", "records") or callable(getattr(StrettoError, name, None)):
            raise ValueError(f"an error cannot have the field {name}")


def _check_usage(usage: Usage) -> None:
    if min(usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.cache_write_tokens) < 0:
        raise ValueError("a count of tokens is below zero")


def _problem(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"{error!s:.80} is missing or unknown"
    return f"{error!s:.200}"
