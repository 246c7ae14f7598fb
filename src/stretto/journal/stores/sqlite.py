"""A store in one SQLite file, which several processes can share."""

from __future__ import annotations

import asyncio
import json
import os
import sqlite3
import time
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from contextvars import Context
from dataclasses import replace
from functools import partial
from itertools import islice
from operator import length_hint
from pathlib import Path

from ...core.errors import DefinitionError, StoreError
from ...core.values import Json
from ..info import RunInfo, RunStatus
from ..mail import Mail, Mailbox, MailKind
from ..records import Record
from . import busy, matches, sqlite_path, unwritable
from .database import Database
from .encoding import decoded, encoded_text
from .protocol import Log, SharedStore
from .rows import PAGE_BYTES, Rows, drained, take_waiting
from .sqlite_sessions import SQLiteSessions
from .writer import Writer, read_mail, writer_for

FLUSH_DELAY = 0.01
"""Seconds before records that nobody waits for, such as a call's start, are written."""

_PAGE = 500  # runs listed in one transaction, during which nobody can write
_INFO = "SELECT info FROM runs WHERE id = ?"
_ROWS = "SELECT checksum, records, shown FROM journal WHERE run = ? ORDER BY number"
_ROWS_AFTER = "SELECT number, checksum, records, shown FROM journal WHERE run = ? AND number > ? ORDER BY number"
_ADD_ROWS = "INSERT INTO journal (run, checksum, records, shown) VALUES {rows}"
_DESCRIBE = """
    INSERT INTO runs (id, status, info, served_as, due) VALUES {rows} ON CONFLICT (id) DO UPDATE
    SET status = excluded.status, info = excluded.info, served_as = excluded.served_as, due = excluded.due
"""
_StoredRow = tuple[int, bytes, bytes]
_Page = tuple[list[_StoredRow], int | None]
"""Some of a run's rows, and the number of the last if more may follow."""


class SQLiteStore(SQLiteSessions, SharedStore):
    """Runs in a file that only its owner can read. It is created by the first run, and must be on a local disk."""

    commits_unasked = True
    leaves_items_out = True

    def __init__(self, path: str | os.PathLike[str]) -> None:
        file = sqlite_path(os.fspath(path))
        if file is None:
            raise DefinitionError("a SQLiteStore is a file", fix="Use MemoryStore() for runs in memory.")
        self._writer = writer_for(file)
        self._database = self._writer.database
        self.path = self._database.path

    def __str__(self) -> str:
        return str(self.path)

    def __reduce__(self) -> tuple[type[SQLiteStore], tuple[Path]]:
        return SQLiteStore, (self.path,)

    async def open(self, run_id: str, *, lean: bool = False) -> _SQLiteLog:
        """Become the owner of a run, new or old. Raises `RunBusy` if it has one."""
        log = _SQLiteLog(self._writer, run_id)
        try:
            await log.load(lean)
        except BaseException:
            await log.close()
            raise
        return log

    async def open_new(self, run_id: str) -> Log:
        # An open run shows that the file can be used, and has the writer looking for mail.
        if not self._writer.mailboxes:
            return await self.open(run_id)
        # Nobody can be probing this lock, so it need not be taken in a transaction.
        try:
            is_free = self._database.locks.take(run_id)
        except OSError as cause:
            raise self._database.error(cause) from cause
        if not is_free:
            raise busy(run_id)
        log = _SQLiteLog(self._writer, run_id)
        log.begin_new()
        return log

    def runs(
        self, *, status: RunStatus | None = None, metadata: Mapping[str, Json] | None = None, limit: int | None = None
    ) -> list[RunInfo]:
        """The runs with that status and those metadata values, newest first."""
        return list(islice(self.scan(status=status, metadata=metadata), limit))

    def scan(self, *, status: RunStatus | None = None, metadata: Mapping[str, Json] | None = None) -> Iterator[RunInfo]:
        """Like `runs`, one at a time."""
        # A fork is stored as "interrupted", and a run whose owner died as "running".
        statuses = ["running", "interrupted"] if status == "interrupted" else [status, status]
        condition = "status IN (?, ?)" if status else "? IS ?"
        query = f"SELECT number, id, info FROM runs WHERE {condition} AND number < ? ORDER BY number DESC LIMIT {_PAGE}"
        before = 2**63 - 1
        while before and self.path.exists():
            with self._database.transaction() as db:
                rows = db.execute(query, [*statuses, before]).fetchall()
            before = rows[-1][0] if len(rows) == _PAGE else 0
            for _, run_id, text in rows:
                info = self._current(run_id, text)
                if matches(info, status, metadata):
                    yield info

    def info(self, run_id: str) -> RunInfo | None:
        """A run's summary, or `None` if there is no such run."""
        if not self.path.exists():
            return None
        with self._database.transaction() as db:
            row = db.execute(_INFO, [run_id]).fetchone()
        return self._current(run_id, row[0]) if row else None

    def _current(self, run_id: str, text: str) -> RunInfo:
        """The summary in `text`, as "interrupted" if it says that the run is running and nobody owns it."""
        info = _parse_info(self._database, run_id, text)
        if info.status != "running":
            return info
        with self._database.transaction() as db:
            if not self._is_unowned(run_id):
                return info
            [text] = db.execute(_INFO, [run_id]).fetchone() or [text]  # its owner may have ended it a moment ago
        info = _parse_info(self._database, run_id, text)
        if info.status == "running":
            info.status = "interrupted"
        return info

    def records(self, run_id: str) -> list[Record]:
        """A run's whole journal."""
        if not self.path.exists():
            return []
        with self._database.transaction() as db:
            stored = db.execute(_ROWS, [run_id]).fetchall()
        return _parse_rows(self._database, run_id, stored, Rows(), lean=False)

    def records_less_items(self, run_id: str) -> list[Record]:
        rows = Rows(leaves_items_out=True)
        records: list[Record] = []
        last = 0 if self.path.exists() else None
        while last is not None:
            with self._database.transaction() as db:
                stored, last = _page_after(run_id, last, db)
            records = _parse_rows(self._database, run_id, stored, rows, lean=False)
        return records

    def records_of_each(self, run_ids: Sequence[str]) -> Iterator[list[Record]]:
        """In one transaction, since opening the file costs more than reading a short run."""
        if not (run_ids and self.path.exists()):
            return super().records_of_each(run_ids)
        with self._database.transaction() as db:
            stored = [(run_id, db.execute(_ROWS, [run_id]).fetchall()) for run_id in run_ids]
        return (_parse_rows(self._database, run_id, rows, Rows(), lean=False) for run_id, rows in stored)

    def delete_many(self, run_ids: list[str]) -> list[str]:
        """Delete those of the runs that have no owner, and give their ids."""
        with self._database.transaction(writing=True) as db:
            free = [run_id for run_id in run_ids if self._is_unowned(run_id)]
            db.executemany("DELETE FROM journal WHERE run = ?", zip(free))
            db.executemany("DELETE FROM runs WHERE id = ?", zip(free))
            db.executemany("DELETE FROM mail WHERE run = ?", zip(free))
        return free

    def exists(self) -> bool:
        return self.path.exists()

    def post(self, run_id: str, kind: MailKind, name: str, value: Json, once: str | None = None) -> bool:
        data = json.dumps([kind, name, value, time.time()])
        with self._database.transaction(writing=True) as db:
            added = db.execute("INSERT OR IGNORE INTO mail VALUES (NULL, ?, ?, ?)", [run_id, once, data]).rowcount
            if added:
                db.execute("UPDATE runs SET due = 0 WHERE id = ? AND status = 'paused' AND served_as != ''", [run_id])
        return bool(added)

    def mail(self, run_id: str) -> list[Mail]:
        if not self.path.exists():
            return []
        with self._database.transaction(writing=True) as db:  # a file of format 1 has no table for it yet
            return read_mail(db, run_id)

    def mailbox(self, log: Log) -> Mailbox:
        assert isinstance(log, _SQLiteLog)
        return log.mailbox

    def due(self, served_as: Collection[str], now: float, limit: int) -> list[RunInfo]:
        if not self.path.exists():
            return []
        names = json.dumps(list(served_as))
        among = "SELECT id, info FROM runs {} WHERE served_as IN (SELECT value FROM json_each(?))"
        with self._database.transaction(writing=True) as db:
            running = db.execute(among.format("INDEXED BY runs_by_status") + " AND status = 'running'", [names])
            unowned = [row for row in running.fetchall() if self._is_unowned(row[0])]
            woken = db.execute(among.format("") + " AND due <= ? LIMIT ?", [names, now, limit]).fetchall()
        infos = [_parse_info(self._database, run_id, text) for run_id, text in [*unowned, *woken][:limit]]
        return [replace(info, status="interrupted") if info.status == "running" else info for info in infos]

    def _is_unowned(self, run_id: str) -> bool:
        """From inside a transaction, in which nobody can become its owner."""
        unowned = self._database.locks.take(run_id)
        if unowned:
            self._database.locks.release(run_id)
        return unowned


def _page_after(run_id: str, last: int, db: sqlite3.Connection) -> _Page:
    stored: list[_StoredRow] = []
    size = 0
    with closing(db.execute(_ROWS_AFTER, [run_id, last])) as rows:
        for number, checksum, records, shown in rows:
            stored.append((checksum, records, shown))
            size += length_hint(records) + length_hint(shown)  # not `len`, since a damaged row may hold a number
            if size >= PAGE_BYTES:
                return stored, number
    return stored, None


def _parse_info(database: Database, run_id: str, text: str) -> RunInfo:
    try:
        return RunInfo.from_json(decoded(text))
    except (ValueError, TypeError, KeyError) as error:
        raise database.damaged(f"run {run_id}") from error


def _parse_rows(database: Database, run_id: str, stored: list[_StoredRow], rows: Rows, *, lean: bool) -> list[Record]:
    try:
        return rows.read(drained(stored), lean=lean)
    except ValueError as error:
        raise database.damaged(f"run {run_id}") from error


def _due(db: sqlite3.Connection, info: RunInfo) -> float | None:
    """From when a service is to continue a run. Mail that came while it was pausing makes it due at once."""
    if info.status != "paused" or not info.served_as:
        return None
    unseen = db.execute("SELECT 1 FROM mail WHERE run = ? AND number > ?", [info.id, info.mail_seen]).fetchone()
    return 0 if unseen else info.wake_at


class _SQLiteLog:
    """Each commit adds one row, with all the records that were waiting."""

    info: RunInfo | None = None
    records: Sequence[Record] = ()
    mailbox: Mailbox

    def __init__(self, writer: Writer, run_id: str) -> None:
        self._writer = writer
        self._database = writer.database
        self._run_id = run_id
        self._loop = asyncio.get_running_loop()
        self._rows = Rows()
        self._waiting: deque[Record | RunInfo] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._error: StoreError | None = None
        self._is_owner = False
        writer.add_user()

    async def load(self, lean: bool) -> None:
        found = await self._writer.read(self._claim)
        if found is None:
            raise busy(self._run_id)
        info, (stored, last) = found
        self.info = _parse_info(self._database, self._run_id, info[0]) if info else None
        while True:
            self.records = _parse_rows(self._database, self._run_id, stored, self._rows, lean=lean)
            if last is None:
                return
            stored, last = await self._writer.read(partial(_page_after, self._run_id, last))

    def _claim(self, db: sqlite3.Connection) -> tuple[tuple[str] | None, _Page] | None:
        self._is_owner = self._database.locks.take(self._run_id)
        if not self._is_owner:
            return None
        self.mailbox = self._writer.open_mailbox(db, self._run_id, self._loop)
        return db.execute(_INFO, [self._run_id]).fetchone(), _page_after(self._run_id, 0, db)

    def begin_new(self) -> None:
        """In place of `load`, for a run that has nothing to read and whose lock has been taken."""
        self._is_owner = True
        self.mailbox = Mailbox()
        self._writer.mailboxes[self._run_id] = (self._loop, self.mailbox)

    def describe(self, info: RunInfo) -> None:
        self.append(info.copy())

    def append(self, record: Record | RunInfo) -> None:
        self._waiting.append(record)
        if self._timer is None:
            self._timer = self._loop.call_later(FLUSH_DELAY, self._flush_later, context=Context())

    def _flush_later(self) -> None:
        self._timer = None
        if self._waiting:
            self._writer.submit_and_forget(self._flush, self._remember)

    async def sync(self) -> None:
        await self._writer.submit(self._flush, self._remember)
        self._raise_if_lost()

    def _raise_if_lost(self) -> None:
        if self._error:
            raise StoreError(self._error.message, fix=self._error.fix)

    def _remember(self, error: StoreError | None) -> None:
        # Once a write is lost nothing more is written, so the journal stays a prefix of the run.
        self._error = self._error or error

    def _flush(self, db: sqlite3.Connection) -> None:
        if self._error:
            return
        # This is taken first, so that it is never committed ahead of a record that was appended before it.
        extra_work = self._writer.extra_work.pop(self._run_id, None) if self._is_owner else None
        records, info = take_waiting(self._waiting)
        try:
            summary = encoded_text(info.to_json()) if info else None
            row = self._rows.write(records) if records else None
        except (TypeError, ValueError, RecursionError) as error:  # other runs share this commit, and must not suffer
            self._error = unwritable(self._run_id, error)
            return
        if row:
            self._writer.inserts.add(_ADD_ROWS, (self._run_id, *row))
        if info:
            self._writer.inserts.add(_DESCRIBE, (self._run_id, info.status, summary, info.served_as, _due(db, info)))
        if extra_work:
            extra_work(db)

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        await self._writer.submit_last(self._flush, self._release)
        self._raise_if_lost()

    def _release(self, error: StoreError | None) -> None:
        if self._is_owner:
            self._writer.mailboxes.pop(self._run_id, None)
            self._database.locks.release(self._run_id)
        self._database.remove_user()
