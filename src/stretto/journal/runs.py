"""`Runs`: list, inspect, compare, fork, export and delete the runs of a store."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ..core.errors import RunError
from ..core.usage import Usage
from ..core.values import Json
from .exports import write_export
from .forking import forked
from .history import spending
from .info import RunInfo, RunStatus
from .posting import post_answers, post_cancel, post_signal
from .reader import StepInfo, read_steps
from .records import CallEnded, Record
from .running import blocking, checked_run_id
from .stores import StoreLike, busy, not_found, open_store
from .stores.protocol import Store, brief_records
from .stores.sessions import is_open_turn, session_of

Point = str | tuple[str, str]
"""A run as it stands, or `(run_id, path)` for the moment when that step ended."""
_DELETED_AT_ONCE = 200  # few enough that other writers are not kept waiting
_COMPARED = ("status", "input", "output", "error")
_List = list


@dataclass(frozen=True)
class Progress:
    """How far a run has come."""

    status: RunStatus
    steps: Mapping[str, int]
    """How many of the calls made so far have each status."""
    current: Sequence[str]
    """The paths of the innermost calls that have not ended."""
    usage: Usage


@dataclass(frozen=True)
class Change:
    """A step that differs between two points. `fields` says in what: status, input, output or error."""

    path: str
    kind: Literal["added", "removed", "changed"]
    before: StepInfo | None
    after: StepInfo | None
    fields: Sequence[str] = ()


class Runs:
    """The runs of a store. All of this reads the journal; none of it needs the flow."""

    def __init__(self, store: StoreLike = None) -> None:
        self.store = open_store(store)

    def list(
        self, *, status: RunStatus | None = None, metadata: Mapping[str, Json] | None = None, limit: int | None = None
    ) -> _List[RunInfo]:
        """The runs with that status and those metadata values, newest first."""
        return self.store.runs(status=status, metadata=metadata, limit=limit)

    def info(self, run_id: str) -> RunInfo:
        """The summary of a run. Raises `RunNotFound`."""
        info = self.store.info(run_id)
        if info is None:
            raise not_found(self.store, run_id)
        return info

    def usage(self, info: RunInfo) -> Usage:
        """All that a run has used, also if it is still going or was interrupted."""
        if not info.is_mid_attempt:
            return info.usage
        return Usage.sum(usage for _, usages in spending(brief_records(self.store, info.id)) for usage in usages)

    def records(self, run_id: str) -> _List[Record]:
        """The journal of a run. Raises `RunNotFound`."""
        records = self.store.records(run_id)
        if not records:
            raise not_found(self.store, run_id)
        return records

    def steps(self, point: Point) -> StepInfo:
        """The tree of calls, with their inputs, outputs, effects and usage."""
        run_id, path = (point, None) if isinstance(point, str) else point
        records = self.records(run_id)
        if path is not None:
            key = _tree(run_id, records).find(path).key
            ends = [
                place for place, record in enumerate(records) if isinstance(record, CallEnded) and record.key == key
            ]
            records = records[: ends[-1] + 1] if ends else records
        return _tree(run_id, records)

    def progress(self, run_id: str) -> Progress:
        """How far a run has come."""
        root = self.steps(run_id)
        unended = [step for step in root.walk() if step.ended is None]
        current = [step.path for step in unended if all(child.ended is not None for child in step.steps)]
        statuses = Counter(step.status for step in root.walk() if step is not root)
        return Progress(self.info(run_id).status, dict(statuses), current, root.usage)

    def diff(self, before: Point, after: Point) -> _List[Change]:
        """The steps that differ, matched by their path below the root."""
        old_steps = self._by_path(before)
        new_steps = self._by_path(after)
        changes = []
        for path in {**old_steps, **new_steps}:
            old = old_steps.get(path)
            new = new_steps.get(path)
            if old and new:
                fields = [name for name in _COMPARED if getattr(old, name) != getattr(new, name)]
                if fields:
                    changes.append(Change(new.path, "changed", old, new, fields))
            elif old:
                changes.append(Change(old.path, "removed", old, None))
            elif new:
                changes.append(Change(new.path, "added", None, new))
        return changes

    def _by_path(self, point: Point) -> dict[str, StepInfo]:
        return {step.path.partition("/")[2]: step for step in self.steps(point).walk()}

    def fork(self, run_id: str, at: str, *, input: Any = ..., output: Any = ..., new_id: str | None = None) -> str:
        """Copy a run so that resuming the copy does the step `at` again, with another `input` or with `output` given.

        Later steps run again only if what they get has changed, and a side effect is never repeated unasked.
        """
        info = self.info(run_id)
        records = self.records(run_id)
        copied = forked(records, _tree(run_id, records).find(at).key, input, output)
        now = time.time()
        new_id = checked_run_id(new_id)
        metadata = {**info.metadata, "forked_from": run_id}
        fork = RunInfo(new_id, info.flow, now, now, "interrupted", metadata, model=info.model, budget=info.budget)
        fork.shares_budget = info.shares_budget

        async def write() -> None:
            log = await self.store.open(new_id)
            try:
                if log.info:
                    raise RunError(f"there is a run {new_id} already", fix="Choose another id for the fork.")
                log.describe(fork)
                for record in copied:
                    log.append(record)
            finally:
                await log.close()

        blocking(write)
        return new_id

    def signal(self, run_id: str, name: str, value: Any = None, *, signal_id: str | None = None) -> bool:
        """Send a run the event that a `Signal` of that name waits for: before, during or after the wait begins.

        The run need not exist yet. A second signal with the same `signal_id` is dropped, and gives `False`.
        """
        return post_signal(self.store, run_id, name, value, signal_id)

    def answer(self, run_id: str, answers: Mapping[str, Any]) -> None:
        """Answer open questions. A run that is working takes them at once, and a paused one when it is next resumed.

        The first answer to a question stands, and another raises `AnswerRefused`.
        """
        post_answers(self.store, self.info(run_id), answers)

    def cancel(self, run_id: str) -> None:
        """Cancel a run in whatever process it is, leaving it resumable. This does not wait for its work to end."""
        post_cancel(self.store, self.info(run_id))

    def export(self, run_id: str, file: str | os.PathLike[str]) -> None:
        """Write a run to one file, with secrets redacted, for `stretto.testing.replay`."""
        write_export(self.info(run_id), self.records(run_id), file)

    def delete(self, run_id: str) -> None:
        """Delete a run. Raises `RunBusy` if it has an owner, and `RunError` if a session still needs it."""
        info = self.info(run_id)
        if info.status != "running" and is_open_turn(self.store, info):
            problem = f"run {run_id} is the open turn of session {session_of(info)}"
            raise RunError(problem, fix="Resume the session or send it a message, or delete the whole session.")
        if not self.store.delete_many([run_id]):
            raise busy(run_id)

    def prune(self, *, older_than: float = 0, keep: int = 0, status: RunStatus = "completed") -> _List[str]:
        """Delete runs of one status, except the `keep` newest and those touched in the last `older_than` seconds.

        A session keeps its history apart from its turns' runs, and a run that it still needs is left.
        """
        old = [info for info in self.list(status=status)[keep:] if info.updated <= time.time() - older_than]
        return delete_runs(self.store, [info.id for info in old if not is_open_turn(self.store, info)])


def delete_runs(store: Store, run_ids: list[str]) -> list[str]:
    """Delete those of the runs that have no owner, however many they are, and give their ids."""
    batches = (run_ids[start : start + _DELETED_AT_ONCE] for start in range(0, len(run_ids), _DELETED_AT_ONCE))
    return [run_id for batch in batches for run_id in store.delete_many(batch)]


def _tree(run_id: str, records: Sequence[Record]) -> StepInfo:
    root = read_steps(records)
    if root is None:
        raise RunError(f"run {run_id} has not called anything yet", fix="Resume it first.")
    return root
