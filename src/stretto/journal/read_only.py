"""A journal and a runtime with which a run is replayed and nothing is done or written."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..core.errors import ReplayMismatch
from ..core.runtime import EffectRequest, RunContext
from ..core.values import Json
from .info import RunInfo
from .records import WAITS, Record
from .runtime import JournalRuntime
from .timers import TimerOwner


class ReadOnlyLog:
    """A journal that forgets whatever is written to it."""

    def __init__(self, info: RunInfo | None, records: Sequence[Record]) -> None:
        self.info = info
        self.records = records

    def describe(self, info: RunInfo) -> None:
        pass

    def append(self, record: Record) -> None:
        pass

    def sync(self) -> None:
        pass

    async def close(self) -> None:
        pass


class ReadingRuntime(JournalRuntime):
    """Replays a run as of the moment when it ended or paused. Asked for anything new, it raises `ReplayMismatch`."""

    live = False
    waits_for_timers = False

    def now(self) -> float:
        return self.log.info.updated if self.log.info else 0.0

    async def do(self, request: EffectRequest) -> Json:
        if request.effect.pure:
            return await request.effect.perform(RunContext(request.frame, request.key))
        assert self.replay
        if request.effect.kind in WAITS and request.key in self.replay.history.unfinished:
            return await self.do_here(request)
        raise self.mismatch(request)

    def mismatch(self, request: EffectRequest) -> ReplayMismatch:
        """The error for an effect that the journal does not answer."""
        return ReplayMismatch("the flow asks here for something that the run did not do", path=request.frame.path)

    async def wait_for_own_timers(
        self, position: int, seconds: float, enough: Callable[[], bool], only_of: TimerOwner | None = None
    ) -> None:
        if self.waits_for_timers:
            await super().wait_for_own_timers(position, seconds, enough, only_of)
