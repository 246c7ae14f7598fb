"""A store's SQLite file: its format, its connections, and the thread that writes to it."""

from __future__ import annotations

import asyncio
import os
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from ..core.errors import StoreError
from .locks import Locks

T = TypeVar("T")
APPLICATION_ID = int.from_bytes(b"Stro")
FORMAT = 1
SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE runs (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, status TEXT NOT NULL, info TEXT NOT NULL);
CREATE TABLE journal (
    number INTEGER PRIMARY KEY, run TEXT NOT NULL, checksum INTEGER NOT NULL, records BLOB NOT NULL, shown BLOB NOT NULL
);
CREATE INDEX journal_by_run ON journal (run);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""
BUSY_SECONDS = 60
_FIXES = {
    "SQLITE_FULL": "Free some disk space, then resume: all that was recorded is kept.",
    "SQLITE_IOERR": "Check that the disk has space, then resume: all that was recorded is kept.",
    "SQLITE_NOTADB": "It is not a Stretto store, and was left as it is. Choose another path.",
    "SQLITE_CORRUPT": "It is damaged, and was left as it is. Restore a backup, or choose another path.",
    "SQLITE_BUSY": "Another program has kept it locked. Close that program, then resume.",
}
Job = tuple[Callable[[sqlite3.Connection], Any], Callable[[StoreError | None], None] | None, asyncio.Future[Any] | None]


class Database:
    """One for each file in a process. All that is queued for its thread meanwhile goes into one synced commit."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.locks = Locks(path.with_name(f"{path.name}-lock"))
        self._jobs: SimpleQueue[Job] = SimpleQueue()
        self._guard = threading.Lock()
        self._users = 0
        self._writing = False

    def error(self, cause: Exception) -> StoreError:
        if isinstance(cause, StoreError):
            return cause
        name = "_".join(getattr(cause, "sqlite_errorname", "").split("_")[:2])
        fix = _FIXES.get(name, "Check the path, its permissions and the disk's free space.")
        error = StoreError(f"cannot use the store {self.path} ({cause})", fix=fix)
        error.__cause__ = cause
        return error

    def damaged(self, run_id: str) -> StoreError:
        return StoreError(f"run {run_id} cannot be read from {self.path}", fix=_FIXES["SQLITE_CORRUPT"])

    @contextmanager
    def connected(self) -> Iterator[sqlite3.Connection]:
        """A connection of the caller's own, for reading or a short write."""
        try:
            with closing(self._connect()) as connection, connection:
                yield connection
        except (sqlite3.Error, OSError) as cause:
            raise self.error(cause) from cause

    def _connect(self) -> sqlite3.Connection:
        with self._guard, suppress(FileExistsError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        connection = sqlite3.connect(self.path, timeout=BUSY_SECONDS, isolation_level="IMMEDIATE")
        try:
            if not self._is_ours(connection):
                self._create(connection)
            connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON")
        except BaseException:
            connection.close()
            raise
        return connection

    def _is_ours(self, connection: sqlite3.Connection) -> bool:
        """False for an empty file. Anything else that is not a store of a format we read is an error."""
        query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        application, version, tables = connection.execute(query).fetchone()
        if application != APPLICATION_ID and (application or tables):
            raise StoreError(f"{self.path} is another program's database", fix=_FIXES["SQLITE_NOTADB"])
        if application and version > FORMAT:
            message = f"{self.path} has format {version}, and this Stretto reads up to {FORMAT}"
            raise StoreError(message, fix="Upgrade Stretto. The file was left as it is.")
        return bool(application)

    def _create(self, connection: sqlite3.Connection) -> None:
        while not self.locks.take(""):  # SQLite's own busy timeout does not cover the switch to WAL
            time.sleep(0.005)
        try:
            if not self._is_ours(connection):
                if self.path.stat().st_size == 0:
                    self.path.chmod(0o600)
                connection.executescript(f"PRAGMA journal_mode = WAL; {SCHEMA}")
        finally:
            self.locks.release("")

    def use(self, change: int) -> None:
        """The thread and its connection last while there are users."""
        with self._guard:
            self._users += change
            if self._users and not self._writing:
                self._writing = True
                threading.Thread(target=self._write, name="stretto-store", daemon=True).start()

    def submit(
        self,
        work: Callable[[sqlite3.Connection], T],
        after: Callable[[StoreError | None], None] | None = None,
        wait: bool = True,
    ) -> asyncio.Future[T]:
        """Queue `work` for the thread, which calls `after` once it is committed or has failed."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.put((work, after, future if wait else None))
        return future

    def _write(self) -> None:
        connection = None
        while True:
            jobs = [self._jobs.get()]
            jobs += [self._jobs.get() for _ in range(self._jobs.qsize())]
            values, error = [None] * len(jobs), None
            try:
                connection = connection or self._connect()
                with connection:
                    values = [work(connection) for work, _, _ in jobs]
            except Exception as cause:
                error = self.error(cause)
            ready = defaultdict(list)
            for (_, after, future), value in zip(jobs, values, strict=True):
                if after:
                    after(error)
                if future:
                    ready[future.get_loop()].append((future, value))
            with self._guard:
                if last := not self._users and self._jobs.empty():
                    self._writing = False
            if last and connection:
                connection.close()  # before anyone is told, so that they find one whole file
            for loop, results in ready.items():
                with suppress(RuntimeError):  # its loop has closed
                    loop.call_soon_threadsafe(_deliver, results, error)
            if last:
                return


def _deliver(results: list[tuple[asyncio.Future[Any], Any]], error: StoreError | None) -> None:
    for future, value in results:
        if future.done():
            continue
        if error:
            future.set_exception(StoreError(error.message, fix=error.fix))
        else:
            future.set_result(value)
