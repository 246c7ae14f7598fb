"""What a journal holds, and the `Store` protocol that keeps it."""

from __future__ import annotations

from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from .questions import Question
from .usage import Usage
from .values import Json

RunStatus = Literal["running", "completed", "paused", "failed", "cancelled", "interrupted"]
RecordType = Literal["outline", "call", "end", "begin", "outcome", "event", "void", "edit", "mode"]


@dataclass(slots=True)
class Record:
    """One entry of a run's journal. docs/journal.md says which fields each type uses."""

    type: RecordType
    key: str
    time: float
    parent: str = ""
    kind: str = ""
    value: Json = None
    digest: str = ""
    path: str = ""
    status: str = ""
    usage: Usage | None = None
    data: Mapping[str, Json] | None = None

    def to_json(self) -> dict[str, Json]:
        data: dict[str, Json] = {"type": self.type, "key": self.key, "time": self.time}
        for name in ("parent", "kind", "digest", "path", "status", "data"):
            if item := getattr(self, name):
                data[name] = item
        if self.value is not None:
            data["value"] = self.value
        if usage := self.usage:
            counts = {name: item for name in usage.__slots__ if name != "parts" and (item := getattr(usage, name))}
            data["usage"] = counts | {"price": usage.usd if usage.parts else usage.price}
        return data

    @staticmethod
    def from_json(data: dict[str, Json]) -> Record:
        record = Record(**data)
        if record.usage:
            record.usage = Usage(**data["usage"])
        return record


@dataclass(slots=True)
class RunInfo:
    """A run as a list shows it. A "running" run whose owner has died is listed as "interrupted"."""

    id: str
    flow: str
    created: float
    updated: float
    status: RunStatus = "running"
    metadata: Mapping[str, Json] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    verified: bool | None = None
    pending: Sequence[Question] = ()
    error: Json = None
    model: str | None = None
    budget: Mapping[str, Any] | None = None

    def to_json(self) -> dict[str, Json]:
        data = {name: getattr(self, name) for name in self.__slots__}
        return data | {"usage": self.usage.to_json(), "pending": [vars(question) for question in self.pending]}

    @staticmethod
    def from_json(data: dict[str, Json]) -> RunInfo:
        pending = [Question(**question) for question in data["pending"]]
        data = data | {"usage": Usage.from_json(data["usage"]), "pending": pending}
        return RunInfo(**data)


class Log(Protocol):
    """One run's journal, open for its one owner."""

    @property
    def info(self) -> RunInfo | None: ...

    @property
    def records(self) -> Sequence[Record]:
        """What the journal held when it was opened."""

    def describe(self, info: RunInfo) -> None: ...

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

        With `lean`, the values of "call", "begin" and "end" records may be left out: a resume has no use for them.
        """
        ...

    def runs(
        self, *, status: RunStatus | None = None, metadata: Mapping[str, Json] | None = None, limit: int | None = None
    ) -> list[RunInfo]:
        """The runs with that status and those metadata values, newest first."""
        ...

    def info(self, run_id: str) -> RunInfo | None: ...

    def records(self, run_id: str) -> list[Record]: ...

    def delete_many(self, run_ids: list[str]) -> list[str]:
        """Delete those of the runs that have no owner, and give their ids."""
        ...
