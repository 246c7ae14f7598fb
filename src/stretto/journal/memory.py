"""A store that lasts as long as the process."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from ..core.store import Record, RunInfo, RunStatus
from ..core.values import Json
from .stores import busy, matches


class MemoryStore:
    """Keeps runs in memory. With `keep`, only that many of the runs that ended are kept, and every paused one."""

    def __init__(self, keep: int | None = None) -> None:
        self._keep = keep
        self._infos: dict[str, RunInfo] = {}
        self._records: dict[str, list[Record]] = {}
        self._owned: set[str] = set()
        self._ended: OrderedDict[str, None] = OrderedDict()
        self._lock = threading.Lock()

    def __str__(self) -> str:
        return "the memory store"

    async def open(self, run_id: str, *, lean: bool = False) -> _MemoryLog:
        with self._lock:
            if run_id in self._owned:
                raise busy(run_id)
            self._owned.add(run_id)
            self._ended.pop(run_id, None)
            return _MemoryLog(self, run_id)

    def _release(self, run_id: str) -> None:
        with self._lock:
            self._owned.remove(run_id)
            if not (info := self._infos.get(run_id)):
                del self._records[run_id]
            elif info.status != "paused" and self._keep is not None:
                self._ended[run_id] = None
                if len(self._ended) > self._keep:
                    oldest, _ = self._ended.popitem(last=False)
                    del self._infos[oldest], self._records[oldest]

    def runs(
        self, *, status: RunStatus | None = None, metadata: Mapping[str, Json] | None = None, limit: int | None = None
    ) -> list[RunInfo]:
        return [info for info in reversed(list(self._infos.values())) if matches(info, status, metadata)][:limit]

    def info(self, run_id: str) -> RunInfo | None:
        return self._infos.get(run_id)

    def records(self, run_id: str) -> list[Record]:
        return list(self._records.get(run_id, ()))

    def delete_many(self, run_ids: list[str]) -> list[str]:
        with self._lock:
            free = [run_id for run_id in run_ids if run_id not in self._owned]
            for run_id in free:
                for table in (self._infos, self._records, self._ended):
                    table.pop(run_id, None)
        return free


class _MemoryLog:
    def __init__(self, store: MemoryStore, run_id: str) -> None:
        self._store, self._run_id = store, run_id
        journal = store._records.setdefault(run_id, [])
        self.info, self.records = store.info(run_id), journal.copy()
        self.append: Any = journal.append

    def describe(self, info: RunInfo) -> None:
        self._store._infos[self._run_id] = info

    def sync(self) -> None:
        return None

    async def close(self) -> None:
        self._store._release(self._run_id)
