"""From a `store=` argument to a store."""

from __future__ import annotations

import os
from collections.abc import Mapping

from ..core.errors import DefinitionError, RunBusy, RunNotFound, suggest
from ..core.store import RunInfo, Store
from ..core.values import Json, plain

StoreLike = Store | str | os.PathLike[str] | None
_default: list[Store] = []


def open_store(store: StoreLike) -> Store:
    """A store as it is, a path as the SQLite store there, and `None` as the process's own memory store."""
    if store is None:
        if not _default:
            from .memory import MemoryStore

            _default.append(MemoryStore(keep=100))
        return _default[0]
    if isinstance(store, str | os.PathLike):
        from .sqlite import SQLiteStore

        return SQLiteStore(store)
    if not hasattr(store, "open"):
        raise DefinitionError(f"store={store!r:.80} is not a store", fix='Give a path, such as "runs.db".')
    return store


def matches(info: RunInfo, status: str | None, metadata: Mapping[str, Json] | None) -> bool:
    return status in (None, info.status) and all(info.metadata.get(k) == v for k, v in plain(metadata or {}).items())


def busy(run_id: str) -> RunBusy:
    return RunBusy(f"run {run_id} is in progress elsewhere", fix="Wait for it to end, or stop its process.")


def not_found(store: Store, run_id: str) -> RunNotFound:
    known = [info.id for info in store.runs(limit=200)]
    fix = suggest(run_id, known) if known else "It is empty: name the store that the run was started with."
    return RunNotFound(f"{store} has no run {run_id}", fix=fix)
