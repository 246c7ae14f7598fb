"""What a store of journals must be able to do."""

from __future__ import annotations

from collections.abc import Awaitable, Collection, Iterator, Mapping, Sequence
from typing import Protocol, cast

from ...core.values import Json
from ..info import RunInfo, RunStatus
from ..leaving_out import tells_enough
from ..mail import Mail, Mailbox, MailKind
from ..records import GAP, Record


class Log(Protocol):
    """One run's journal, open for its one owner."""

    @property
    def info(self) -> RunInfo | None:
        """The summary as it was when the run was opened, or `None` for a new run."""

    @property
    def records(self) -> Sequence[Record]:
        """What the journal held when it was opened."""

    def describe(self, info: RunInfo) -> None:
        """Replace the summary, without waiting. It becomes durable along with the records before it."""

    def append(self, record: Record) -> None:
        """Add a record without waiting. After a crash, the journal is some prefix of what was appended."""

    def sync(self) -> Awaitable[None] | None:
        """Something to await until all that was appended would survive a power failure, if there is any wait."""

    async def close(self) -> None:
        """Sync, and give the run up."""


class Store(Protocol):
    """Where journals are kept."""

    async def open(self, run_id: str, *, lean: bool = False) -> Log:
        """Become the owner of a run, new or old. Raises `RunBusy` if it has one.

        With `lean`, the values of "call", "begin" and "end" records may be left out, but for the run's own output: a
        resume has no use for them.
        """
        ...

    def runs(
        self, *, status: RunStatus | None = None, metadata: Mapping[str, Json] | None = None, limit: int | None = None
    ) -> list[RunInfo]:
        """The runs with that status and those metadata values, newest first."""
        ...

    def info(self, run_id: str) -> RunInfo | None:
        """A run's summary, or `None` if there is no such run."""
        ...

    def records(self, run_id: str) -> list[Record]:
        """A run's whole journal, which is empty if there is no such run."""
        ...

    def delete_many(self, run_ids: list[str]) -> list[str]:
        """Delete those of the runs that have no owner, and give their ids."""
        ...


class SharedStore:
    """The base of a `Store` through which other processes can reach a run, and from which a service continues runs."""

    commits_unasked = False
    """What is appended to a log becomes durable within moments, even if nobody calls `sync`."""
    leaves_items_out = False
    """A lean `open` gives the records through a `LeanJournal`, without those of a large fan-out's finished items."""

    async def open_new(self, run_id: str) -> Log:
        """Like `open`, for a random id that nobody else has been told. So there is nothing to wait for or read."""
        return await cast(Store, self).open(run_id)

    def exists(self) -> bool:
        """False for a store that only its first run creates, so that looking for a run in it creates nothing."""
        return True

    def records_of_each(self, run_ids: Sequence[str]) -> Iterator[list[Record]]:
        """The journals of some dozens of runs, in that order. A store may fetch them together, which is faster."""
        return map(cast(Store, self).records, run_ids)

    def records_less_items(self, run_id: str) -> list[Record]:
        """Like `records`, through a `LeanJournal` if the store `leaves_items_out`. The other records are whole."""
        return cast(Store, self).records(run_id)

    def post(self, run_id: str, kind: MailKind, name: str, value: Json, once: str | None = None) -> bool:
        """Add to a run's mail durably, whether or not the run exists yet. Deleting the run deletes its mail.

        Gives `False`, and adds nothing, if the run already has mail that was posted with the same `once`.
        """
        raise NotImplementedError

    def mail(self, run_id: str) -> list[Mail]:
        """All of a run's mail, in order."""
        raise NotImplementedError

    def mailbox(self, log: Log) -> Mailbox:
        """That of a run which this store has opened. It has all earlier mail, and gets more until the log is closed."""
        raise NotImplementedError

    def due(self, served_as: Collection[str], now: float, limit: int) -> list[RunInfo]:
        """Some runs, of those served under these names, that can move on and have no owner.

        Those are the interrupted ones, and the paused ones whose `wake_at` has come or that have mail numbered above
        their `mail_seen`. Its cost must not depend on how many others are waiting.
        """
        raise NotImplementedError


def brief_records(store: Store, run_id: str) -> list[Record]:
    """A run's journal for telling how the run stands. It may lack folded items, but not what they used."""
    if not isinstance(store, SharedStore):
        return store.records(run_id)
    records = store.records_less_items(run_id)
    has_gaps = any(record is GAP for record in records)
    return store.records(run_id) if has_gaps and not tells_enough(records) else records


async def synced(log: Log) -> None:
    """Wait until all that was appended is durable."""
    commit = log.sync()
    if commit:
        await commit
