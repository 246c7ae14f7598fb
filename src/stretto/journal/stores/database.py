"""This process's one connection to a store's SQLite file."""

from __future__ import annotations

import atexit
import os
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ...core.errors import StoreError
from ..records import FORMAT
from .locks import Locks, hold_shared
from .sqlite_format import NOT_A_STORE_FIX, migrate, read_format

BUSY_SECONDS = 60
MOST_IDLE = 4 if sys.platform in ("linux", "darwin") else 0
"""How many connections a process keeps while nothing uses them. Elsewhere the marks cannot protect an idle one."""
_FIXES = {
    "SQLITE_FULL": "Free some disk space, then resume: all that was recorded is kept.",
    "SQLITE_IOERR": "Check that the disk has space, then resume: all that was recorded is kept.",
    "SQLITE_NOTADB": NOT_A_STORE_FIX,
    "SQLITE_CORRUPT": "It is damaged, and was left as it is. Restore a backup, or choose another path.",
    "SQLITE_BUSY": "Another program has kept it locked. Close that program, then resume.",
}
_TURN = ""
"""The name of the lock that a process holds while it uses the file. No run has an empty id."""
# Where SQLite marks that a connection is open: in the database, and in the index of its write-ahead log.
_SHARED_RANGE = (0x40000002, 510)
_INDEX_IN_USE = (128, 1)
_Stamp = tuple[int, int]


class _Stamps(NamedTuple):
    file: _Stamp
    log: _Stamp


class WouldWait(Exception):
    """A transaction cannot begin at once."""


class Database:
    """One for each file in a process.

    SQLite guards a file with POSIX locks, and a process loses those as soon as any of its code opens and closes the
    file, as a step that copies the folder does. Another process would then write at the same time, or delete the log.
    So nothing here relies on them. Processes take turns under a lock that belongs to its descriptor, and an open
    connection is marked by locks of that kind in the places where SQLite looks for its own.

    Opening the file costs more than a short run, so a connection that has written is kept when its last user leaves.
    The log is then folded into the file and emptied, so that the file alone is whole and may be copied or replaced.
    The empty log and its index stay until the process ends, since they must not vanish under a copy of the folder.

    Folding costs more than all the rest of a conversation's turn. So after a turn the file *lingers*: it has no user
    but is not folded until it has been idle for a moment, its loop or process ends, or anything else writes to it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._log = path.with_name(f"{path.name}-wal")
        self._index = path.with_name(f"{path.name}-shm")
        self.locks = Locks(path.with_name(f"{path.name}-lock"))
        self.in_process = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._marks: list[int] = []
        self._files: list[tuple[str, int]] = []
        self.format = 0
        self.users = 0
        self._counting = threading.Lock()
        self._has_failed = False
        self._changes_folded = 0
        self._left_as: _Stamp | None = None  # how the file was left, while the connection is idle

    def error(self, cause: Exception) -> StoreError:
        """A failure of SQLite or the system, with what to do about it."""
        if isinstance(cause, StoreError):
            return cause
        name = "_".join(getattr(cause, "sqlite_errorname", "").split("_")[:2])
        fix = _FIXES.get(name, "Check the path, its permissions and the disk's free space.")
        error = StoreError(f"cannot use the store {self.path} ({cause})", fix=fix)
        error.__cause__ = cause
        return error

    def damaged(self, what: str) -> StoreError:
        """The error for a run or a session whose rows do not add up."""
        return StoreError(f"{what} cannot be read from {self.path}", fix=_FIXES["SQLITE_CORRUPT"])

    def add_user(self) -> None:
        """Keep the connection between transactions, until `remove_user`. This never waits for a transaction."""
        with self._counting:
            self.users += 1

    def remove_user(self) -> None:
        """When the last user has left, the file alone is whole."""
        with self._counting:
            self.users -= 1
        self.rest_if_unused()

    @property
    def can_linger(self) -> bool:
        """Whether `remove_user_and_linger` may be used."""
        return bool(MOST_IDLE) and not self._has_failed

    def remove_user_and_linger(self) -> None:
        """Like `remove_user`, but this never waits. The file is whole only after `rest_if_unused`."""
        with self._counting:
            if self.users == 1 and self not in _lingering:
                _lingering[self] = self._stamps()
            self.users -= 1

    def rest_if_unused(self) -> None:
        """Make the file alone whole, unless it has a user."""
        if not self.users:
            with self.in_process:
                if not self.users:
                    self._rest()

    @contextmanager
    def transaction(self, *, writing: bool = False, waiting: bool = True) -> Iterator[sqlite3.Connection]:
        """The connection, for one transaction. A file of an earlier format is migrated only when `writing`.

        Without `waiting`, this raises `WouldWait` where it would have to wait for a lock, or open or migrate the file.
        """
        if not self.in_process.acquire(blocking=waiting):
            raise WouldWait
        try:
            was_in_use = self._let_go_if_replaced()
            if not waiting and (self._connection is None or self.format < FORMAT):
                raise WouldWait
            self._create_file()
            self._take_turn(waiting)
            try:
                connection = self._ready_connection(was_in_use)
                if self.format == 0 or (writing and self.format < FORMAT):
                    migrate(connection, self.path)
                    self.format = FORMAT
                try:
                    with connection:
                        yield connection
                except sqlite3.Error:
                    self._has_failed = True
                    raise
            finally:
                self.locks.release(_TURN)
        except (sqlite3.Error, OSError) as cause:
            raise self.error(cause) from cause
        finally:
            try:
                if not self.users and (writing or self not in _lingering):
                    self._rest()
            finally:
                self.in_process.release()

    def _let_go_if_replaced(self) -> bool:
        """Between uses the files may be replaced or deleted. This says whether they have been in use instead."""
        if self._left_as:
            if self._has_changed():
                self._close(leaving_files=True)
            return False
        if self not in _lingering:
            return True
        self._let_go_if_replaced_while_lingering()
        with self._counting:
            if self.users:
                _lingering.pop(self, None)
        return False

    def _let_go_if_replaced_while_lingering(self) -> None:
        if not self._has_its_files():
            self._abandon_files()
        elif self._was_overwritten():
            self._close(leaving_files=True)
            for path in (self._log, self._index):  # folded into the new contents, the log would destroy them
                path.unlink(missing_ok=True)

    def _was_overwritten(self) -> bool:
        """Whether the file has been given other contents in place, as by copying a backup over it.

        Another process's fold changes the log as well. Of what changes the file alone, a `touch` is harmless, so the
        log is given up only if it no longer fits.
        """
        before = _lingering.get(self)
        now = self._stamps()
        if not (self._connection and before and now) or now.file == before.file or now.log != before.log:
            return False
        self._connection.execute("PRAGMA shrink_memory")
        try:
            return bool(self._connection.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)])
        except sqlite3.DatabaseError as error:
            return error.sqlite_errorname in ("SQLITE_CORRUPT", "SQLITE_NOTADB")

    def _stamps(self) -> _Stamps | None:
        try:
            return _Stamps(_stamp(self.path), _stamp(self._log))
        except OSError:
            return None

    def _take_turn(self, waiting: bool = True) -> None:
        deadline = time.monotonic() + BUSY_SECONDS
        while not self.locks.take(_TURN):
            if not waiting:
                raise WouldWait
            if time.monotonic() > deadline:
                raise StoreError(f"the store {self.path} is locked", fix=_FIXES["SQLITE_BUSY"])
            time.sleep(0.0005)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        self._take_turn()
        try:
            yield
        finally:
            self.locks.release(_TURN)

    def _create_file(self) -> None:
        if self._connection is None:
            if self.path.is_dir():
                fix = f"Name a file in it, such as {self.path / 'runs.db'}."
                raise StoreError(f"{self.path} is a folder, and a store is a file", fix=fix)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))

    def _ready_connection(self, was_in_use: bool) -> sqlite3.Connection:
        connection = self._connection
        if connection is None:
            return self._connect_afresh()
        if was_in_use:
            self._check_files()
        if self._left_as:
            # Another program may have changed the format through the log.
            if connection.execute("PRAGMA user_version").fetchone() != (self.format,):
                self.format = read_format(connection, self.path)
            self._left_as = None
            _idle.pop(self, None)
        return connection

    def _connect_afresh(self) -> sqlite3.Connection:
        """Another process's idle connection keeps the log's index alive, with the size of a file that may be gone."""
        is_new = self.path.stat().st_size == 0
        if not is_new:
            try:
                return self._connect()
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorname != "SQLITE_CORRUPT":
                    raise
        with suppress(FileNotFoundError):
            if self._log.stat().st_size == 0:
                self._index.unlink()
        return self._connect()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.path, timeout=BUSY_SECONDS, isolation_level="IMMEDIATE", check_same_thread=False
        )
        self._connection = connection
        self._changes_folded = 0
        try:
            self.format = read_format(connection, self.path)
            if self.format == 0 and self.path.stat().st_size == 0:
                self.path.chmod(0o600)
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON"
            )
            read_format(connection, self.path)  # a new file gets its log only with the first read in that mode
            self._files = [(str(path), path.stat().st_ino) for path in (self.path, self._log, self._index)]
            for path, place in ((self.path, _SHARED_RANGE), (self._index, _INDEX_IN_USE)):
                self._marks += filter(None, [hold_shared(path, *place)])
        except BaseException:
            self._close()
            raise
        return connection

    def _check_files(self) -> None:
        """Writing to a file that has been deleted would succeed, and be lost."""
        if not self._has_its_files() or self.locks.are_lost():
            message = f"the store {self.path}, or a file beside it with that name, was removed while it was in use"
            raise StoreError(message, fix="Keep the store outside any folder that a step deletes, moves or cleans.")

    def _has_its_files(self) -> bool:
        try:
            return all(os.stat(path).st_ino == inode for path, inode in self._files)
        except OSError:
            return False

    # Between uses

    def _rest(self) -> None:
        """The last user has left."""
        if self in _lingering and self._connection and not self._left_as:
            self._let_go_if_replaced_while_lingering()
        _lingering.pop(self, None)
        if self._connection is None or self._left_as:
            return
        is_worth_keeping = MOST_IDLE and self._connection.total_changes and not self._has_failed
        if not (is_worth_keeping and self._has_its_files() and self._fold_log(self._connection)):
            self.disconnect()
            return
        _idle[self] = None
        for database in list(_idle)[:-MOST_IDLE]:
            if database.in_process.acquire(blocking=False):  # or else it is no longer idle
                try:
                    if database._left_as:
                        database.disconnect()
                finally:
                    database.in_process.release()

    def _fold_log(self, connection: sqlite3.Connection) -> bool:
        """Make the file whole and forget what was read from it, and say whether that could be done."""
        try:
            with self._turn():
                if connection.total_changes > self._changes_folded:
                    if not _empty_log(connection):
                        return False
                    self._changes_folded = connection.total_changes
                connection.execute("PRAGMA shrink_memory")
                self._left_as = _stamp(self.path)
        except (sqlite3.Error, OSError, StoreError):  # all that was committed is still in the log
            return False
        return True

    def _abandon_files(self) -> None:
        """Close a connection whose files have been replaced or deleted, and create none in their folder.

        Its log is first emptied into the old file, which is still open, since a new one would take it for its own.
        """
        if self._connection:
            with suppress(sqlite3.Error):
                _empty_log(self._connection)
        self._close(leaving_files=True)

    def _has_changed(self) -> bool:
        """Whether the files were replaced, written or deleted while the connection was idle."""
        return not self._has_its_files() or _stamp(self.path) != self._left_as

    def disconnect(self, *, at_exit: bool = False) -> None:
        """Close the connection. The next transaction opens another."""
        with self.in_process:
            if self._connection is None:
                return
            if self._left_as and (not at_exit or self._has_changed()):
                self._close(leaving_files=True)
                return
            try:
                with self._turn():
                    self._close()
            except (OSError, StoreError):  # its folder is gone, or another process is stuck
                self._close()

    def _close(self, *, leaving_files: bool = False) -> None:
        # SQLite folds the log into the file and deletes it only if it finds no mark, so the order decides that.
        if not leaving_files:
            self._remove_marks()
        if self._connection:
            self._connection.close()
        self._remove_marks()
        self._connection = None
        self._has_failed = False
        self._left_as = None
        _idle.pop(self, None)
        _lingering.pop(self, None)

    def _remove_marks(self) -> None:
        while self._marks:
            os.close(self._marks.pop())

    def leave_to_parent(self) -> None:
        """In a forked child, which has none of the parent's runs or threads."""
        self.locks.leave_to_parent()
        self.in_process = threading.RLock()
        self._counting = threading.Lock()
        self.users = 0


_idle: dict[Database, None] = {}
"""Those that have a connection and no user, the one that was used last at the end."""
_lingering: dict[Database, _Stamps | None] = {}
"""Those whose last user has left without folding the log, with their files as they were then."""


def _empty_log(connection: sqlite3.Connection) -> bool:
    """Fold the log into the file, and say whether that could be done at once."""
    connection.execute("PRAGMA busy_timeout = 0")  # another program may read for as long as it likes
    was_refused, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    connection.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")
    return not was_refused


def _stamp(path: Path) -> _Stamp:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def rest_all_lingering() -> None:
    """Make whole every file that lingers."""
    for database in _lingering.copy():
        database.rest_if_unused()


@atexit.register
def _close_idle() -> None:
    rest_all_lingering()
    for database in list(_idle):
        database.disconnect(at_exit=True)
