"""`PostgresStore`, and what the stores of one process share."""

from __future__ import annotations

import asyncio
import json
import os
import threading
import time
from collections.abc import Callable, Collection, Coroutine, Iterator, Mapping, Sequence
from contextvars import Context
from functools import partial
from hashlib import sha256
from itertools import islice
from typing import Any, TypeVar

from ....core.values import Json
from ...info import RunInfo, RunStatus
from ...mail import Mail, Mailbox, MailKind
from ...records import Record
from .. import has_metadata, matches
from ..protocol import Log, SharedStore
from ..rows import Rows
from ..sessions import SessionInfo, TurnInfo
from . import reading
from .address import Address, parse_address
from .claims import Committer, new_token
from .database import Database
from .logs import MailWatcher, RunLog, SessionLog

T = TypeVar("T")

_DELETE = "SELECT id, stretto.delete_run(id) FROM unnest($1::text[]) AS id"


class PostgresStore(SharedStore):
    """Runs and sessions in a PostgreSQL database, which any number of processes on any machines can share.

    Making one opens no connection, and the first write creates its tables. All the stores of a process that have the
    same URL share four connections at most. As text, it is its URL without the password.
    """

    commits_unasked = True
    leaves_items_out = True

    def __init__(self, url: str) -> None:
        self._address = parse_address(url)

    def __str__(self) -> str:
        return self._address.shown

    def __repr__(self) -> str:
        return f"PostgresStore({self._address.shown!r})"

    @property
    def _client(self) -> _Client:
        return _process.client(self._address)

    @property
    def _database(self) -> Database:
        return self._client.database

    def _call(self, query: Callable[..., Coroutine[Any, Any, T]], *arguments: Any) -> T:
        database = self._database
        return database.call(query(database, *arguments))

    # Runs

    async def open(self, run_id: str, *, lean: bool = False) -> RunLog:
        """Become the owner of a run, new or old. Raises `RunBusy` if it has one."""
        client = self._client
        log = RunLog(client.committer, client.watcher, run_id)
        async with log.released_on_error():
            await log.load(lean)
        return log

    async def open_new(self, run_id: str) -> RunLog:
        client = self._client
        if not client.committer.holds_claims():  # then nothing shows that the database can be used
            return await self.open(run_id)
        log = RunLog(client.committer, client.watcher, run_id)
        log.take_with_first_commit()
        client.watcher.add(log)
        return log

    def runs(
        self, *, status: RunStatus | None = None, metadata: Mapping[str, Json] | None = None, limit: int | None = None
    ) -> list[RunInfo]:
        """The runs with that status and those metadata values, newest first."""
        rows = _pages(partial(self._call, reading.page_of_runs, status, metadata), limit)
        infos = map(partial(reading.current_info, self._database), rows)
        return list(islice((info for info in infos if matches(info, status, metadata)), limit))

    def info(self, run_id: str) -> RunInfo | None:
        """A run's summary, or `None` if there is no such run."""
        return self._call(reading.run, run_id) if _is_id(run_id) else None

    def records(self, run_id: str) -> list[Record]:
        """A run's whole journal."""
        stored = self._call(reading.journal, run_id) if _is_id(run_id) else []
        return reading.parse_rows(self._database, run_id, stored, Rows(), lean=False)

    def records_less_items(self, run_id: str) -> list[Record]:
        rows = Rows(leaves_items_out=True)
        records: list[Record] = []
        fetched = 0
        is_last = not _is_id(run_id)
        while not is_last:
            page = self._call(reading.page_of_rows, run_id, fetched)
            is_last = reading.is_last_page(page)
            fetched += len(page)  # before parsing empties it
            records = reading.parse_rows(self._database, run_id, page, rows, lean=False)
        return records

    def records_of_each(self, run_ids: Sequence[str]) -> Iterator[list[Record]]:
        """In one round trip."""
        possible = list(filter(_is_id, run_ids))
        stored = self._call(reading.journals, possible) if possible else {}
        for run_id in run_ids:
            rows = list(stored.get(run_id, ()))  # a copy, since parsing drains it and an id may come twice
            yield reading.parse_rows(self._database, run_id, rows, Rows(), lean=False)

    def delete_many(self, run_ids: list[str]) -> list[str]:
        """Delete those of the runs that have no owner, and give their ids."""
        in_locking_order = sorted(filter(_is_id, run_ids))
        was_free = dict(self._call(Database.write, _DELETE, in_locking_order))
        return [run_id for run_id in run_ids if was_free.get(run_id, True)]

    # Mail

    def post(self, run_id: str, kind: MailKind, name: str, value: Json, once: str | None = None) -> bool:
        """Add to a run's mail, unless it has some that was posted with the same `once`, and say whether it is new."""
        token = new_token()
        key = sha256(json.dumps(token if once is None else once).encode()).digest()
        data = json.dumps([kind, name, value, time.time()])
        [(is_new,)] = self._call(Database.write, "SELECT stretto.post($1, $2, $3, $4)", run_id, token, key, data)
        return bool(is_new)

    def mail(self, run_id: str) -> list[Mail]:
        """All of a run's mail, in order."""
        return self._call(reading.mail, run_id) if _is_id(run_id) else []

    def mailbox(self, log: Log) -> Mailbox:
        """That of a run which this store has opened."""
        assert isinstance(log, RunLog)
        return log.mailbox

    def due(self, served_as: Collection[str], now: float, limit: int) -> list[RunInfo]:
        """Some runs, of those served under these names, that can move on and have no owner."""
        return self._call(reading.due, served_as, now, limit)

    # Sessions

    async def open_session(self, session_id: str) -> SessionLog:
        """Become the owner of a session, new or old. Raises `RunBusy` if it has one."""
        log = SessionLog(self._client.committer, session_id)
        async with log.released_on_error():
            await log.load()
        return log

    def session(self, session_id: str) -> SessionInfo | None:
        """A session's summary, or `None` if there is no such session."""
        return self._call(reading.session, session_id) if _is_id(session_id) else None

    def sessions(self, *, metadata: Mapping[str, Json] | None = None, limit: int | None = None) -> list[SessionInfo]:
        """The sessions with those metadata values, the one that was begun last first."""
        rows = _pages(partial(self._call, reading.page_of_sessions, metadata), limit)
        infos = map(partial(reading.session_info, self._database), rows)
        return list(islice((info for info in infos if has_metadata(info.metadata, metadata)), limit))

    def turns(self, session_id: str, start: int = 0, stop: int | None = None) -> list[TurnInfo]:
        """The closed turns numbered from `start` up to but without `stop`, in order."""
        return self._call(reading.turns, session_id, start, stop) if _is_id(session_id) else []

    def turn(self, session_id: str, run_id: str) -> TurnInfo | None:
        """The closed turn that had this run."""
        return self._call(reading.turn, session_id, run_id) if _is_id(session_id + run_id) else None


def _is_id(text: str) -> bool:
    """Whether anything could have this id. The server would take a NUL in it for an error."""
    return text.isprintable()


def _pages(read_page: Callable[[int, int], Sequence[Any]], limit: int | None) -> Iterator[Any]:
    """Rows from the newest down, fetched as they are used. A short list is likely to need only its `limit` of them."""
    size = min(limit or reading.PAGE, reading.PAGE)
    rows = read_page(reading.LAST, size)
    yield from rows
    while len(rows) == size:
        size = reading.PAGE
        rows = read_page(rows[-1]["number"], size)
        yield from rows


class _Client:
    """What a process has for one address."""

    def __init__(self, address: Address, loop: asyncio.AbstractEventLoop) -> None:
        self.database = Database(address, loop)
        self.committer = Committer(self.database)
        self.watcher = MailWatcher(self.database)


class _Process:
    """The clients of this process, and the thread on which they all work."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._clients: dict[Address, _Client] = {}

    def client(self, address: Address) -> _Client:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.SelectorEventLoop()
                thread = threading.Thread(target=self._loop.run_forever, name="stretto-postgres", daemon=True)
                Context().run(thread.start)
            if address not in self._clients:
                self._clients[address] = _Client(address, self._loop)
            return self._clients[address]


_process = _Process()
_parents: list[_Process] = []


def _after_fork_in_child() -> None:
    """Start afresh. The parent's connections are kept from being collected, which would close them for it too."""
    global _process
    _parents.append(_process)
    _process = _Process()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
