"""The journal's part in folding the finished items of a large fan-out. `core/folds.py` says what that means."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from dataclasses import replace
from typing import Any, TypeVar

from ..core.callbacks import in_thread
from ..core.calls import bind_to_task
from ..core.errors import RunError
from ..core.folds import FoldedItem, FoldedItems, Replayer, WrittenTexts
from ..core.frame import Frame, current
from ..core.limiter import Limiter
from ..core.settings import PERMITS
from .history import History
from .read_only import ReadingRuntime, ReadOnlyLog
from .records import Folded, Record
from .replay import Replay
from .runtime import JournalRuntime
from .waiting import Answers

T = TypeVar("T")


class JournalFolds:
    """As `Folds`, for one attempt."""

    def __init__(
        self, runtime: JournalRuntime, history: History | None, whole_records: Callable[[], Sequence[Record]]
    ) -> None:
        self._runtime = runtime
        self._history = history
        self._whole_records = whole_records
        self._is_stopped = False

    def add(self, frame: Frame, definition: str, items: Sequence[FoldedItem]) -> None:
        """An item that an earlier attempt began is passed over, since it may have records that no longer answer."""
        begun_before = self._history.calls if self._history else ()
        # As lists, because a store checks that what it writes reads back equal.
        new: list[Any] = [list(item) for item in items if item.key not in begun_before]
        if new and not self._is_stopped:
            self._runtime.write(Folded(frame.key, self._runtime.now(), definition, new))

    def take(self, frame: Frame, definition: str) -> FoldedItems | None:
        """Those of another definition are not given. They are replayed, which shows what has changed."""
        folds = self._history.left_out.get(frame.key, ()) if self._history else ()
        if not (self._history and folds and all(fold.definition == definition for fold in folds)):
            return None
        items = FoldedItems()
        for fold in self._history.left_out.pop(frame.key):
            items.outputs |= fold.outputs
            items.written += fold.written
            fold.outputs.clear()  # the log holds each record until the attempt ends
            fold.written.clear()
        return items

    def replayer(self, frame: Frame) -> Replayer[Any]:
        """As `Folds.replayer`."""
        return _Replayer(self._runtime, frame, self._whole_records)

    def stop(self) -> None:
        """As `Folds.stop`."""
        self._is_stopped = True


class _Replayer:
    """It keeps no frame and no runtime, so that a result holds on to little of its attempt."""

    def __init__(self, runtime: JournalRuntime, frame: Frame, whole_records: Callable[[], Sequence[Record]]) -> None:
        self._whole_records = whole_records
        self._info = replace(runtime.info, budget=None)
        self._length = len(runtime.log.records)
        self._began = runtime.log.records[0].time
        self._run_input = runtime.root.input_json
        self._written = WrittenTexts.of(runtime)
        self._flow = frame.flow
        self._key = frame.key
        self._path = frame.path
        self._settings = frame.settings

    def __call__(self, code: Callable[[], Awaitable[T]]) -> T:
        """In a thread, since this is asked for from sync code, which may well be on the loop of the run itself."""
        return in_thread(lambda: Context().run(asyncio.run, self._replay(code))).result()

    async def _replay(self, code: Callable[[], Awaitable[T]]) -> T:
        records = self._records()
        runtime = _Unlimited(ReadOnlyLog(self._info, records), self._info, Answers({}, None))
        runtime.resume_from(Replay(runtime, History(records), lambda: records, lenient=False))
        runtime.shared[WrittenTexts] = self._written
        call = runtime.root = Frame.root(runtime, self._flow, None, self._flow.name)
        call.key = call.scope = self._key
        call.path = self._path
        call.settings = self._settings
        call.input_json = self._run_input  # which its agents are to trust, as they did
        PERMITS.set((), call)
        bind_to_task(call)
        current.set(call)
        try:
            return await code()
        finally:
            runtime.retire()

    def _records(self) -> Sequence[Record]:
        """The whole journal, as far as it went when the attempt began."""
        records = self._whole_records()[: self._length]
        if len(records) < self._length or records[0].time != self._began:
            problem = f"the steps of this call are read from the store, which no longer has run {self._info.id}"
            raise RunError(problem, path=self._path, fix="Read `steps` before the run is deleted.")
        return records


class _Unlimited(ReadingRuntime):
    """It asks no model, and must not wait for a place or a directory that the code which is waiting for it holds."""

    isolated = True

    def limiter(self, shared: Limiter) -> Limiter:
        return Limiter(shared.size)
