"""Where a command's runs live: in a store on this machine, or on a Temporal server."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import DefinitionError
from ..core.flow import AnyFlow, Options
from ..core.store import Store
from ..journal.handle import Handle
from ..journal.sqlite import SQLiteStore
from .options import DEFAULT_QUEUE, DEFAULT_STORE, writable

if TYPE_CHECKING:
    from ..integrations.temporal import Temporal


class Disk:
    """Make it before moving to another folder, since it fixes the store's path and how to name it."""

    def __init__(self, store: Path) -> None:
        self._store = SQLiteStore(store)
        at_hand = self._store.path == DEFAULT_STORE.resolve() and "STRETTO_STORE" not in os.environ
        self.flags = [] if at_hand else ["--store", str(self._store.path)]

    def store(self, run_id: str) -> Store:
        return self._store

    def start(self, flow: AnyFlow, input: Any, run_id: str, options: Options) -> Handle[Any]:
        return flow.start(input, run_id=run_id, **options | Options(store=writable(self._store.path)))


@dataclass(frozen=True)
class Cluster:
    address: str
    task_queue: str

    @property
    def flags(self) -> list[str]:
        return ["--temporal", self.address, *["--task-queue", self.task_queue] * (self.task_queue != DEFAULT_QUEUE)]

    @cached_property
    def _client(self) -> Temporal:
        from ..integrations.temporal import Temporal

        return Temporal(self.address, task_queue=self.task_queue)

    def store(self, run_id: str) -> Store:
        return self._client.snapshot_sync(run_id)

    def start(self, flow: AnyFlow, input: Any, run_id: str, options: Options) -> Handle[Any]:
        return self._client.start(flow, input, run_id=run_id, **options)


Place = Disk | Cluster
"""`store(run_id)` holds that run as it stands, and `flags` name the place on a command line."""


def place_of(store: Path, temporal: str | None, task_queue: str, **local_only: object) -> Place:
    if temporal is None:
        return Disk(store)
    if given := [name for name, value in local_only.items() if value]:
        raise DefinitionError(f"--{given[0]} cannot reach a Temporal worker", fix="Drop it, or drop --temporal.")
    return Cluster(temporal, task_queue)
