"""Hands outcomes to a run's tasks one at a time, in the journal's order, each once the last has had its effects."""

from __future__ import annotations

import asyncio
import heapq
import itertools
import math
import sys
from collections.abc import Callable, Iterable
from contextvars import Context
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from ..core.frame import Frame
from ..core.runtime import Runtime
from .timers import HeldTimers, TimerOwner, call_behind

MOVED_RECORDS = sys.maxsize - 1
"""The position, after every record, at which a call looks for its record somewhere else."""
NEW_WORK = sys.maxsize
"""The position, after even those, at which anything new starts."""

_JUST_AFTER = 0.001
_MOST_TURNS = 10_000
"""Of the loop, after which flow code that never settles, as in `while not ready: await sleep(0)`, is passed over."""
_BLIND_TURNS = 100
"""How many turns stand for "settled" on a loop, such as uvloop, that does not show what it is about to run."""


class Sequencer:
    """Releases the earliest position that is being awaited, and never waits for one that nobody asks for.

    Between two releases the run *settles*: the loop has no callback left that would run the run's flow code, however
    long the chain of wake-ups through `gather`, queues and locks. So the code sees outcomes in one order, whether they
    arrive from a model or from the journal.
    """

    def __init__(self, runtime: Runtime, on_idle: Callable[[Callable[[], bool]], None]) -> None:
        """`on_idle` is given a test of whether the flow's own code is certain to have a timer running."""
        self.runtime = runtime
        self.line: list[tuple[int, int, asyncio.Future[None]]] = []
        self.unsettled = False
        self.turns = 0
        self._on_idle = on_idle
        self._arrivals = itertools.count()
        self._holds: list[int] = []
        self._recorded = 0
        self._held_timers: HeldTimers | None = None
        self._waits_for_one_timer = False

    def begin_replay(self, recorded: int) -> None:
        """The positions below `recorded` are those of earlier attempts."""
        self._recorded = recorded
        self._held_timers = HeldTimers(self.runtime)

    def wait(self, position: int) -> asyncio.Future[None]:
        """Something to await until every earlier position that is awaited has been released, and the run is settled."""
        turn = self.runtime.loop.create_future()
        heapq.heappush(self.line, (position, next(self._arrivals), turn))
        self.watch()
        return turn

    def watch(self) -> None:
        """Flow code may be about to run. Once it has settled, release the next in line, or else call `on_idle`."""
        self.turns = 0
        if not self.unsettled:
            self.unsettled = True
            _watcher_of(self.runtime.loop).watch(self)

    def close(self) -> None:
        """The run has ended."""
        self.line.clear()
        if self._held_timers is not None:
            self._held_timers.release()
            self._held_timers = None
        self.unsettled = False
        del self.runtime, self._on_idle

    def on_settled(self, timers: _Timers) -> None:
        """The run has no flow code left to run in this turn of the loop."""
        self.unsettled = False
        if self._held_timers is not None:
            self._hold_or_release(self._held_timers)
        limit = min(self._holds, default=math.inf)
        released = False
        while self.line and self.line[0][0] <= limit:
            position, _, turn = heapq.heappop(self.line)
            if turn.done():
                continue  # its task was cancelled
            turn.set_result(None)
            released = True
            together = position >= MOVED_RECORDS and self.line and self.line[0][0] == position
            if not together:
                break
        if released:
            self.watch()
        elif not self.line:
            self._on_idle(lambda: self.runtime in timers.runs)

    def _hold_or_release(self, timers: HeldTimers) -> None:
        """The flow's own timers stand still while a record is awaited, however long the replay takes."""
        while self.line and self.line[0][2].done():
            heapq.heappop(self.line)
        if self._waits_for_one_timer:
            timers.hold()
        elif self._holds or not self.line or self.line[0][0] >= self._recorded:
            timers.release()
        else:
            timers.hold_now_and_then()

    async def wait_for_own_timers(
        self, position: int, seconds: float, enough: Callable[[], bool], only_of: TimerOwner | None = None
    ) -> None:
        """Let the timers that the flow's own code has set run, for `seconds` at most, and release nothing later.

        It returns as soon as no such timer is left, or `enough()` holds. Whenever `only_of` names a call, that call's
        timers run one at a time, and those of the others are held back.
        """
        loop = self.runtime.loop
        deadline = loop.time() + seconds
        pause = 0.01
        self._holds.append(position)
        self.runtime.working(+1)
        try:
            while loop.time() <= deadline and not enough() and self.has_own_timers():
                due = self._run_only_a_timer_of(only_of(), deadline) if only_of else None
                seconds_to_sleep = min(pause, deadline - loop.time()) if due is None else max(due - loop.time(), 0)
                await _sleep_unseen(loop, seconds_to_sleep + _JUST_AFTER)
                await self.wait(position)
                pause *= 2 if due is None else 1
        finally:
            self._waits_for_one_timer = False
            self._holds.remove(position)
            self.runtime.working(-1)
            self.watch()

    def _run_only_a_timer_of(self, call: Frame | None, deadline: float) -> float | None:
        """Gives when it is due. If there is none, what is awaited may come from any timer, so they all run."""
        held = self._held_timers
        assert held is not None
        due = held.run_next(call, deadline) if call else None
        self._waits_for_one_timer = due is not None
        if due is None:
            held.release()
        return due

    def has_own_timers(self) -> bool:
        """Whether the flow's own code may have a timer running, as in `asyncio.sleep` or `asyncio.timeout`."""
        loop = self.runtime.loop
        return bool(self._held_timers) or not hasattr(loop, "_scheduled") or self.runtime in _runs_with_timers(loop)


def _runs_with_timers(loop: asyncio.AbstractEventLoop) -> set[Runtime]:
    """There are none on a loop, such as uvloop, that hides its timers."""
    return _runs_woken_by(getattr(loop, "_scheduled", ()))


async def _sleep_unseen(loop: asyncio.AbstractEventLoop, seconds: float) -> None:
    woken = asyncio.Event()
    timer = loop.call_later(seconds, woken.set, context=Context())
    try:
        await woken.wait()
    finally:
        timer.cancel()


def _runs_woken_by(callbacks: Iterable[Any], *, or_waits: bool = False) -> set[Runtime]:
    """The runs of the calls that `call_behind` finds for some of a loop's callbacks."""
    runs = set()
    for callback in tuple(callbacks):  # a copy, since another thread may add to them
        call = call_behind(callback, or_waits=or_waits)
        if call:
            runs.add(call.runtime)
    return runs


class _Watcher:
    """All runs on a loop share one look at it in each turn, so that watching costs no more than the turn does."""

    def __init__(self) -> None:
        self._watched: list[Sequencer] = []
        self._context = Context()  # of no run, so that a look is not taken for flow code

    def watch(self, sequencer: Sequencer) -> None:
        if not self._watched:
            loop = sequencer.runtime.loop
            loop.call_soon(self._look, loop, context=self._context)
        self._watched.append(sequencer)

    def _look(self, loop: asyncio.AbstractEventLoop) -> None:
        # asyncio has no public way to ask what is runnable. Its own loops, and Temporal's, keep that in `_ready`.
        ready = getattr(loop, "_ready", None)
        busy = None if ready is None else _runs_woken_by(ready, or_waits=True)
        timers = _Timers(loop)
        watched = self._watched
        self._watched = []
        for sequencer in watched:
            if not sequencer.unsettled:
                continue  # it was closed
            sequencer.turns += 1
            if busy is None:
                settled = sequencer.turns > _BLIND_TURNS
            else:
                settled = sequencer.runtime not in busy or sequencer.turns > _MOST_TURNS
            if settled:
                sequencer.on_settled(timers)
            else:
                self.watch(sequencer)


class _Timers:
    """A loop's timers in one turn. They are gone through at most once, for all the runs that settle in it."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop

    @cached_property
    def runs(self) -> set[Runtime]:
        """Those whose own code has a timer running."""
        return _runs_with_timers(self._loop)


_watchers: WeakKeyDictionary[asyncio.AbstractEventLoop, _Watcher] = WeakKeyDictionary()


def _watcher_of(loop: asyncio.AbstractEventLoop) -> _Watcher:
    watcher = _watchers.get(loop)
    if watcher is None:
        watcher = _watchers[loop] = _Watcher()
    return watcher
