"""Traces as JSON Lines: one OpenInference span a line, written live or from a stored run, and read back."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from ..core.errors import RunError
from ..core.store import Log, Record, RunInfo
from ..core.values import Json
from ..journal.runs import Runs
from ..journal.stores import StoreLike
from .attributes import Exporter, read_metadata, read_usage, status_code
from .spans import Span, read_spans, trace_id
from .tracing import TracedLog, Tracing


def trace_to(file: str | os.PathLike[str], *, content: bool = True, redact: bool = True) -> Tracing:
    """Append each span to a file as it ends. Several runs and processes can share the file."""
    path = Path(file).expanduser().absolute()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _append(path, b"")
        if path.is_file():
            with path.open("rb") as existing:
                if existing.read(1024).lstrip(b"\xef\xbb\xbf \r\n")[:1] not in b"{":
                    raise RunError(f"{file} holds something other than a trace", fix="Name a new file for the trace.")
    except OSError as error:
        raise RunError(f"cannot write the trace to {file} ({error.strerror})", fix="Choose another path.") from None
    return Tracing(lambda log: _FileLog(log, content, redact, path))


def trace_lines(store: StoreLike, run_id: str, *, content: bool = True, redact: bool = True) -> Iterator[str]:
    """The lines that `trace_to` would have written for a stored run, each with its newline."""
    runs = Runs(store)
    exporter = Exporter(runs.info(run_id), content, redact)
    return (_line(exporter, span) for span in read_spans(exporter.run, runs.store.records(run_id)))


class _FileLog(TracedLog):
    _failed = False

    def __init__(self, log: Log, content: bool, redact: bool, path: Path) -> None:
        super().__init__(log, content, redact)
        self._path = path

    def end_span(self, span: Span) -> None:
        try:
            _append(self._path, _line(self.exporter, span).encode())
        except OSError as error:  # the run matters more, and its trace can be exported later
            if not self._failed:
                logging.getLogger("stretto").warning("the trace in %s is incomplete: %s", self._path, error.strerror)
            self._failed = True


def _append(path: Path, line: bytes) -> None:
    with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(line)


def _line(exporter: Exporter, span: Span) -> str:
    def stamp(time: float) -> str:
        return datetime.fromtimestamp(time, UTC).isoformat(timespec="microseconds")

    line = {
        "name": exporter.name(span),
        "context": {"trace_id": trace_id(exporter.run), "span_id": span.id},
        "span_kind": "SPAN_KIND_INTERNAL",
        "parent_id": span.parent,
        "start_time": stamp(span.started),
        "end_time": stamp(span.ended),
        "status_code": status_code(span),
        "status_message": exporter.status_message(span),
        "attributes": exporter.attributes(span),
        "events": [{"name": e.kind, "timestamp": stamp(e.time), "attributes": exporter.event(e)} for e in span.events],
    }
    return json.dumps(line) + "\n"


def read_trace(file: Path) -> Iterator[tuple[str, RunInfo, Span]]:
    """Each span in a file, without its content, after its trace's id and what it says of its run."""
    number = 0
    try:
        with file.open(encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):  # noqa: B007
                if line.strip():
                    yield _read_line(json.loads(line))
    except UnicodeError:
        raise RunError(f"{file} is neither a store nor UTF-8 text", fix="Save the trace as UTF-8.") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else f"{error!s:.100}"
        fix = "Give a file that --trace or `stretto trace` wrote, or remove the line."
        raise RunError(f"line {number} of {file} is not a span of Stretto's ({problem})", fix=fix) from None


def _read_line(line: dict[str, Json]) -> tuple[str, RunInfo, Span]:
    attributes, ids = line["attributes"], line["context"]
    started, ended = (datetime.fromisoformat(line[name]).timestamp() for name in ("start_time", "end_time"))
    span = Span(ids["span_id"], line["parent_id"], "", attributes["stretto.kind"], attributes["stretto.path"], started)
    span.ended, span.status, span.usage = ended, attributes["stretto.status"], read_usage(attributes)
    span.attempt, span.verified = attributes.get("stretto.attempt", 0), attributes.get("stretto.verified")
    span.events = [Record("event", "", ended, kind=e["name"], value=dict(e["attributes"])) for e in line["events"]]
    if code := attributes.get("stretto.error.code"):
        span.error = {"code": code, "path": attributes.get("stretto.error.path")}
    flow, metadata = span.path.partition("/")[0], read_metadata(attributes)
    return ids["trace_id"], RunInfo(attributes["stretto.run_id"], flow, started, ended, "interrupted", metadata), span
