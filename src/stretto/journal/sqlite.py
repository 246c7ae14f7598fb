"""A store in one SQLite file, which several processes can share."""

from __future__ import annotations

import asyncio
import json
import os
import sqlite3
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from itertools import chain, islice
from pathlib import Path
from weakref import WeakValueDictionary
from zlib import crc32

from ..core.errors import StoreError
from ..core.store import Record, RunInfo, RunStatus
from ..core.values import Json
from .bulk import in_bulk
from .database import Database
from .packing import Packer
from .stores import busy, matches

FLUSH_DELAY = 0.01
"""Seconds before records that nobody waits for, such as a call's start, are written."""

_databases: WeakValueDictionary[tuple[int, Path], Database] = WeakValueDictionary()
_registry = threading.Lock()
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode
_INFO = "SELECT info FROM runs WHERE id = ?"
_ROWS = "SELECT checksum, records, shown FROM journal WHERE run = ? ORDER BY number"
_Row = tuple[int, bytes, bytes]
_SHOWN = ("call", "begin", "end")  # their values are most of a journal, and a resume has no use for them


class SQLiteStore:
    """Runs in a file that only its owner can read. It is created by the first run, and must be on a local disk."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        with _registry:
            self._database = _databases.setdefault((os.getpid(), self.path), Database(self.path))

    def __str__(self) -> str:
        return str(self.path)

    async def open(self, run_id: str, *, lean: bool = False) -> _SQLiteLog:
        log = _SQLiteLog(self._database, run_id)
        try:
            await log.load(lean)
        except BaseException:
            await log.close()
            raise
        return log

    def runs(
        self, *, status: RunStatus | None = None, metadata: Mapping[str, Json] | None = None, limit: int | None = None
    ) -> list[RunInfo]:
        return list(islice(self.scan(status=status, metadata=metadata), limit))

    def scan(self, *, status: RunStatus | None = None, metadata: Mapping[str, Json] | None = None) -> Iterator[RunInfo]:
        """Like `runs`, one at a time."""
        if self.path.exists():
            query = "SELECT id, info FROM runs WHERE status = ifnull(?, status) ORDER BY number DESC"
            # A fork is stored as "interrupted", and a run whose owner died as "running".
            with self._database.connected() as db:
                rows = db.execute(query, [None if status == "interrupted" else status])
                yield from (info for row in rows if matches(info := self._current(*row), status, metadata))

    def info(self, run_id: str) -> RunInfo | None:
        if not self.path.exists():
            return None
        with self._database.connected() as db:
            row = db.execute(_INFO, [run_id]).fetchone()
        return self._current(run_id, row[0]) if row else None

    def _current(self, run_id: str, text: str) -> RunInfo:
        info = _parse_info(self._database, run_id, text)
        if info.status == "running" and self._database.locks.take(run_id):
            try:  # read it again, in case its owner ended properly a moment ago
                with self._database.connected() as db:
                    info = _parse_info(self._database, run_id, (db.execute(_INFO, [run_id]).fetchone() or [text])[0])
            finally:
                self._database.locks.release(run_id)
            info.status = "interrupted" if info.status == "running" else info.status
        return info

    def records(self, run_id: str) -> list[Record]:
        if not self.path.exists():
            return []
        with self._database.connected() as db:
            return _parse_rows(self._database, run_id, db.execute(_ROWS, [run_id]), Packer(), shown=True)

    def delete_many(self, run_ids: list[str]) -> list[str]:
        with self._database.connected() as db:
            taken = list(filter(self._database.locks.take, run_ids))
            try:
                db.executemany("DELETE FROM journal WHERE run = ?", zip(taken))
                db.executemany("DELETE FROM runs WHERE id = ?", zip(taken))
                db.commit()
            finally:
                for run_id in taken:
                    self._database.locks.release(run_id)
        return taken


def _parse_info(database: Database, run_id: str, text: str) -> RunInfo:
    try:
        return RunInfo.from_json(json.loads(text))
    except (ValueError, TypeError, KeyError) as error:
        raise database.damaged(run_id) from error


@in_bulk()
def _parse_rows(database: Database, run_id: str, rows: Iterable[_Row], packer: Packer, *, shown: bool) -> list[Record]:
    entries, values, running = [], [], 0
    for checksum, packed, packed_values in rows:
        # Each checksum continues the last, so a missing row shows as well as a changed one.
        intact = isinstance(packed, bytes) and isinstance(packed_values, bytes)
        if not intact or (running := crc32(packed_values, crc32(packed, running))) != checksum:
            raise database.damaged(run_id)
        entries.append(packer.unpack(packed))
        unpacked = packer.unpack(packed_values)  # even if it is not wanted, since later rows may refer to its chunks
        values += [unpacked] if shown else []
    records = list(map(Record.from_json, _items(entries)))
    if shown:
        for record, value in zip((r for r in records if r.type in _SHOWN), _items(values), strict=True):
            record.value = value
    return records


def _items(arrays: list[bytes]) -> Iterator[Json]:
    return chain.from_iterable(json.loads(b"[%b]" % b",".join(arrays)))


def _pack_row(records: list[Record], packer: Packer) -> list[bytes]:
    entries = [record.to_json() for record in records]
    values = [entry.pop("value", None) for entry in entries if entry["type"] in _SHOWN]
    return [packer.pack(_encode(part).encode("utf-8", "surrogatepass")) for part in (entries, values)]


class _SQLiteLog:
    """Each commit adds one row, with all the records that were waiting."""

    info: RunInfo | None = None
    records: Sequence[Record] = ()

    def __init__(self, database: Database, run_id: str) -> None:
        self._database, self._run_id = database, run_id
        self._packer, self._checksum = Packer(), 0
        self._waiting: deque[Record | RunInfo] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._error: StoreError | None = None
        self._owner = False
        database.use(+1)

    async def load(self, lean: bool) -> None:
        for patience in (0.005, 0.025, None):  # a listing holds a dead owner's lock for a moment
            if found := await self._database.submit(self._claim):
                break
            if patience is None:
                raise busy(self._run_id)
            await asyncio.sleep(patience)
        assert found
        info, rows = found
        self.info = _parse_info(self._database, self._run_id, info[0]) if info else None
        self.records = _parse_rows(self._database, self._run_id, rows, self._packer, shown=not lean)
        self._checksum = rows[-1][0] if rows else 0

    def _claim(self, db: sqlite3.Connection) -> tuple[tuple[str] | None, list[_Row]] | None:
        self._owner = self._database.locks.take(self._run_id)
        if not self._owner:
            return None
        return db.execute(_INFO, [self._run_id]).fetchone(), db.execute(_ROWS, [self._run_id]).fetchall()

    def describe(self, info: RunInfo) -> None:
        self.append(copy(info))

    def append(self, record: Record | RunInfo) -> None:
        self._waiting.append(record)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(FLUSH_DELAY, self._flush_later)

    def _flush_later(self) -> None:
        self._timer = None
        if self._waiting:
            self._database.submit(self._flush, self._remember, wait=False)

    async def sync(self) -> None:
        await self._database.submit(self._flush, self._remember)
        if self._error:
            raise StoreError(self._error.message, fix=self._error.fix)

    def _remember(self, error: StoreError | None) -> None:
        # Once a write is lost nothing more is written, so the journal stays a prefix of the run.
        self._error = self._error or error

    def _flush(self, db: sqlite3.Connection) -> None:
        if self._error or not self._waiting:
            return
        items = [self._waiting.popleft() for _ in range(len(self._waiting))]
        records = [item for item in items if isinstance(item, Record)]
        try:
            infos = [(item.id, item.status, json.dumps(item.to_json())) for item in items if isinstance(item, RunInfo)]
            packed, values = _pack_row(records, self._packer)
        except (TypeError, ValueError, RecursionError) as error:  # other runs share this commit, and must not suffer
            fix = "Make the effect or model that produced it give JSON, then resume."
            self._error = StoreError(f"run {self._run_id} has a value that cannot be written ({error})", fix=fix)
            return
        if records:
            self._checksum = crc32(values, crc32(packed, self._checksum))
            db.execute("INSERT INTO journal VALUES (NULL, ?, ?, ?, ?)", (self._run_id, self._checksum, packed, values))
        if infos:
            upsert = "ON CONFLICT (id) DO UPDATE SET status = excluded.status, info = excluded.info"
            db.execute(f"INSERT INTO runs VALUES (NULL, ?, ?, ?) {upsert}", infos[-1])

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None  # its context holds the run
        closed = self._database.submit(self._flush, self._release)
        try:
            await asyncio.shield(closed)
        except asyncio.CancelledError:
            await closed
            raise
        if self._error:
            raise StoreError(self._error.message, fix=self._error.fix)

    def _release(self, error: StoreError | None) -> None:
        if self._owner:
            self._database.locks.release(self._run_id)
        self._database.use(-1)
