"""The queries that read runs, mail and sessions. They run on the database's loop."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

from ....core.values import Json, plain
from ...info import RunInfo
from ...mail import Mail
from ...records import Record
from ..encoding import decoded
from ..rows import PAGE_BYTES, Rows, drained
from ..sessions import SessionInfo, TurnInfo
from .database import Database

T = TypeVar("T")

PAGE = 1000
"""Rows that one query of a list asks for."""
LAST = 2**63 - 1

_IS_OWNED = "EXISTS (SELECT FROM stretto.claims WHERE kind = 'run' AND id = runs.id AND stretto.holds(claims))"
_RUNS = f"SELECT number, id, info, status = 'running' AND NOT {_IS_OWNED} AS is_interrupted FROM stretto.runs"
_PAGE = "number < $1 AND info LIKE ALL ($2) ORDER BY number DESC LIMIT $3"
_DUE = f"""
    SELECT id, info, status = 'running' AS is_interrupted FROM unnest($1::text[]) AS name, LATERAL (
        SELECT * FROM stretto.runs WHERE served_as = name AND due <= $2 AND NOT {_IS_OWNED} ORDER BY due LIMIT $3
    ) AS runs ORDER BY due LIMIT $3
"""
_ROWS = "SELECT checksum, records, shown FROM stretto.journal WHERE run = $1 ORDER BY number"
_ROWS_FROM = f"""
    SELECT checksum, records, shown FROM (
        SELECT *, sum(size) OVER (ORDER BY number) - size AS size_before FROM (
            SELECT *, octet_length(records) + octet_length(shown) AS size FROM stretto.journal
            WHERE run = $1 AND number >= $2 ORDER BY number LIMIT {PAGE}
        ) AS next_rows
    ) AS measured WHERE size_before < $3 ORDER BY number
"""


async def run(database: Database, run_id: str) -> RunInfo | None:
    """A run's summary, if there is such a run."""
    rows = await database.read(f"{_RUNS} WHERE id = $1", run_id)
    return current_info(database, rows[0]) if rows else None


async def page_of_runs(
    database: Database, status: str | None, metadata: Mapping[str, Json] | None, before: int, size: int
) -> Sequence[Any]:
    """The newest rows, of those numbered below `before`, that may have this status and metadata."""
    arguments = (before, _patterns(metadata), size)
    if status is None:
        return await database.read(f"{_RUNS} WHERE {_PAGE}", *arguments)
    if status == "interrupted":  # a fork is stored as that, and a run whose owner died as "running"
        return await database.read(f"{_RUNS} WHERE status IN ('running', 'interrupted') AND {_PAGE}", *arguments)
    return await database.read(f"{_RUNS} WHERE status = $4 AND {_PAGE}", *arguments, status)


def _patterns(metadata: Mapping[str, Json] | None) -> list[str]:
    """LIKE patterns that a summary with this metadata matches, so that most others need not be sent and parsed."""
    texts = {name: value for name, value in plain(metadata or {}).items() if isinstance(value, str)}
    pairs = [json.dumps({name: value})[1:-1] for name, value in texts.items()]
    return ["%" + pair.replace("\\", "\\\\").replace("%", "\\%") + "%" for pair in pairs]


async def due(database: Database, served_as: Collection[str], now: float, limit: int) -> list[RunInfo]:
    """As `SharedStore.due`."""
    return [current_info(database, row) for row in await database.read(_DUE, list(set(served_as)), now, limit)]


def current_info(database: Database, row: Any) -> RunInfo:
    """The summary in a row, as "interrupted" if it says that the run is running and nobody owns it."""
    info = _parse(database, f"run {row['id']}", RunInfo.from_json, row["info"])
    if row["is_interrupted"]:
        info.status = "interrupted"
    return info


async def claimed_run(database: Database, run_id: str) -> tuple[RunInfo | None, list[Any], list[Mail]]:
    """The summary as it is stored, the first page of the journal's rows, and the mail."""
    rows = await database.read("SELECT info FROM stretto.runs WHERE id = $1", run_id)
    info = _parse(database, f"run {run_id}", RunInfo.from_json, rows[0]["info"]) if rows else None
    return info, await page_of_rows(database, run_id, 0), await mail(database, run_id)


async def page_of_rows(database: Database, run_id: str, first: int) -> list[Any]:
    """Some rows of a run's journal, from the one with that number on."""
    return list(await database.read(_ROWS_FROM, run_id, first, PAGE_BYTES))


def is_last_page(rows: Sequence[Any]) -> bool:
    """Whether `page_of_rows` gave all that there were."""
    return len(rows) < PAGE and sum(len(row["records"]) + len(row["shown"]) for row in rows) < PAGE_BYTES


async def journal(database: Database, run_id: str) -> list[Any]:
    """The rows of a run's journal, in order."""
    return list(await database.read(_ROWS, run_id))


async def journals(database: Database, run_ids: Sequence[str]) -> dict[str, list[Any]]:
    """The rows of each run that has any, in order."""
    query = "SELECT run, checksum, records, shown FROM stretto.journal WHERE run = ANY ($1) ORDER BY run, number"
    found: dict[str, list[Any]] = {}
    for run_id, *row in await database.read(query, run_ids):
        found.setdefault(run_id, []).append(row)
    return found


def parse_rows(database: Database, run_id: str, stored: list[Any], rows: Rows, *, lean: bool) -> list[Record]:
    """The records in those rows. Raises `StoreError` if they are damaged."""
    try:
        return rows.read(drained(stored), lean=lean)
    except ValueError as error:
        raise database.damaged(f"run {run_id}") from error


async def mail(database: Database, run_id: str) -> list[Mail]:
    """All of a run's mail, in order."""
    rows = await database.read("SELECT number, data FROM stretto.mail WHERE run = $1 ORDER BY number", run_id)
    return [Mail(number, *json.loads(data)) for number, data in rows]


async def session(database: Database, session_id: str) -> SessionInfo | None:
    """A session's summary, if there is such a session."""
    rows = await database.read("SELECT id, info FROM stretto.sessions WHERE id = $1", session_id)
    return session_info(database, rows[0]) if rows else None


async def page_of_sessions(
    database: Database, metadata: Mapping[str, Json] | None, before: int, size: int
) -> Sequence[Any]:
    """The newest rows, of those numbered below `before`, that may have this metadata."""
    query = f"SELECT number, id, info FROM stretto.sessions WHERE {_PAGE}"
    return await database.read(query, before, _patterns(metadata), size)


def session_info(database: Database, row: Any) -> SessionInfo:
    """The summary in a row of the sessions."""
    return _parse(database, f"session {row['id']}", SessionInfo.from_json, row["info"])


async def turns(database: Database, session_id: str, start: int, stop: int | None) -> list[TurnInfo]:
    """As `SessionStore.turns`."""
    query = """
        SELECT data FROM stretto.turns WHERE session = $1 AND number >= $2::bigint AND number < $3::bigint
        ORDER BY number
    """
    rows = await database.read(query, session_id, start, LAST if stop is None else stop)
    return [_parse(database, f"session {session_id}", TurnInfo.from_json, data) for (data,) in rows]


async def turn(database: Database, session_id: str, run_id: str) -> TurnInfo | None:
    """As `SessionStore.turn`."""
    rows = await database.read("SELECT data FROM stretto.turns WHERE session = $1 AND run = $2", session_id, run_id)
    return _parse(database, f"session {session_id}", TurnInfo.from_json, rows[0]["data"]) if rows else None


def _parse(database: Database, what: str, from_json: Callable[[Any], T], text: str) -> T:
    try:
        return from_json(decoded(text))
    except (ValueError, TypeError, KeyError) as error:
        raise database.damaged(what) from error
