"""A run or a session that this process has open."""

from __future__ import annotations

import asyncio
import json
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from ....core.errors import StoreError
from ...info import RunInfo
from ...mail import Mail, Mailbox
from ...records import Record
from .. import busy, unwritable
from ..rows import Rows, take_waiting
from ..sessions import SessionInfo, TurnInfo, session_busy
from . import reading
from .claims import NO_CONTENT, Claim, Committer, Content
from .database import Database

T = TypeVar("T")

MAIL_INTERVAL = 0.1
"""Seconds between looks for the mail of open runs. LISTEN would be quicker, but does not pass through a pooler."""

_NEW_MAIL = """
    SELECT run, number, data FROM unnest($1::text[], $2::integer[]) AS open (id, seen),
    LATERAL (SELECT * FROM stretto.mail WHERE run = open.id AND number > open.seen ORDER BY number) AS mail
"""
_SAVE_SESSION = "SELECT stretto.save_session($1, $2, $3, $4, $5, $6, $7)"


class RunLog(Claim):
    """Each commit adds one row, with all the records that were waiting."""

    info: RunInfo | None = None
    records: Sequence[Record] = ()

    def __init__(self, committer: Committer, watcher: MailWatcher, run_id: str) -> None:
        super().__init__(committer, "run", run_id)
        self.mailbox = Mailbox()
        self._loop = asyncio.get_running_loop()
        self._watcher = watcher
        self._rows = Rows()
        self._row_count = 0
        self._waiting: deque[Record | RunInfo] = deque()

    async def load(self, lean: bool) -> None:
        """Claim the run, and then read it: by then, all that an earlier owner will ever write is there."""
        outcome = await self.take()
        if outcome == "refused":
            raise busy(self.id)
        if outcome != "new":
            database = self.committer.database
            self.info, stored, mail = await database.ask(reading.claimed_run(database, self.id))
            await self._read_journal(stored, lean)
            self.mailbox = Mailbox(mail)
        self._watcher.add(self)

    async def _read_journal(self, page: list[Any], lean: bool) -> None:
        database = self.committer.database
        while True:
            is_last = reading.is_last_page(page)
            self._row_count += len(page)  # before parsing empties it
            self.records = reading.parse_rows(database, self.id, page, self._rows, lean=lean)
            if is_last:
                return
            page = await database.ask(reading.page_of_rows(database, self.id, self._row_count))

    def describe(self, info: RunInfo) -> None:
        self._waiting.append(info.copy())

    def append(self, record: Record) -> None:
        self._waiting.append(record)

    async def close(self) -> None:
        self._watcher.discard(self)
        await self.release()

    def fail(self, error: StoreError) -> None:
        super().fail(error)
        self.call_soon(self.mailbox.fail, type(error)(error.message, fix=error.fix))

    def call_soon(self, function: Callable[[T], None], argument: T) -> None:
        """Have the run's loop call a function."""
        with suppress(RuntimeError):  # that loop has closed
            self._loop.call_soon_threadsafe(function, argument)

    def has_content(self) -> bool:
        return bool(self._waiting) and not self.error

    def take_content(self) -> Content:
        if not self.has_content():
            return NO_CONTENT
        records, info = take_waiting(self._waiting)
        try:
            summary = _summary(info) if info else ()
            row = self._rows.write(records)  # also for a summary alone, since the row shows that the commit is in
        except Exception as error:  # other runs share this commit, and must not suffer
            self.fail(unwritable(self.id, error))
            return NO_CONTENT
        self._row_count += 1
        return Content(self._row_count - 1, *row, *summary)


def _summary(info: RunInfo) -> tuple[str, str, str, float | None, int]:
    due = None
    if info.served_as and info.status == "paused":
        due = info.wake_at
    elif info.served_as and info.status in ("running", "interrupted"):
        due = 0.0  # as soon as it has no owner
    return info.status, json.dumps(info.to_json()), info.served_as, due, info.mail_seen


class MailWatcher:
    """Brings mail to the runs that are open, with one query for all of them."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._logs: dict[str, RunLog] = {}
        self._is_watching = False
        self._task: asyncio.Task[None] | None = None

    def add(self, log: RunLog) -> None:
        """From any loop: begin to bring a run its mail."""
        self._logs[log.id] = log
        if not self._is_watching:
            self._is_watching = True
            self._database.call_soon(self._start)

    def discard(self, log: RunLog) -> None:
        """From any loop: bring it no more."""
        if self._logs.get(log.id) is log:
            del self._logs[log.id]

    def _start(self) -> None:
        if self._task is None:
            self._task = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        while self._task:
            self._is_watching = True
            await asyncio.sleep(MAIL_INTERVAL)
            with suppress(StoreError):  # the runs hear of an outage from their commits
                await self._deliver(self._logs.copy())
            self._is_watching = False  # before looking again, so that a new log is either seen or starts this anew
            if not self._logs:
                self._task = None

    async def _deliver(self, logs: dict[str, RunLog]) -> None:
        if not logs:
            return
        seen = [log.mailbox.latest for log in logs.values()]
        for run_id, number, data in await self._database.read(_NEW_MAIL, list(logs), seen):
            log = logs[run_id]
            log.call_soon(log.mailbox.deliver, Mail(number, *json.loads(data)))


class SessionLog(Claim):
    """A session, whose every change is one statement under its claim."""

    info: SessionInfo | None = None

    def __init__(self, committer: Committer, session_id: str) -> None:
        super().__init__(committer, "session", session_id)
        self._database = committer.database
        self._saves = 0

    async def load(self) -> None:
        if await self.take() == "refused":
            raise session_busy(self.id)
        self.info = await self._database.ask(reading.session(self._database, self.id))

    async def save(self, info: SessionInfo, turns: Sequence[TurnInfo] = ()) -> None:
        await self._change(json.dumps(info.to_json()), turns)

    async def delete(self) -> None:
        await self._change(None, ())

    async def _change(self, info: str | None, turns: Sequence[TurnInfo]) -> None:
        self.raise_if_failed()
        self._saves += 1
        numbers = [turn.number for turn in turns]
        run_ids = [turn.run_id for turn in turns]
        texts = [json.dumps(turn.to_json()) for turn in turns]
        saving = self._database.write(_SAVE_SESSION, self.id, self.token, self._saves, info, numbers, run_ids, texts)
        [(is_owner,)] = await self._database.ask(saving)
        if not is_owner:
            self.lose()
            self.raise_if_failed()

    async def close(self) -> None:
        await self.release()
