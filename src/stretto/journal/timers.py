"""The timers that a flow's own code has set, as with `asyncio.wait_for`, while a resume replays it.

A replay starts such timers all at once, although they first began far apart. While it waits for one that fired, or
works through a long journal, the others would run out and cancel calls whose outcomes are on record. So they are held
back until the replay is over.

asyncio has no public way to do that. Its own loops keep their timers in the heap `_scheduled`, and on a loop that does
not, nothing is held.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from ..core.frame import Frame, current, performing
from ..core.runtime import Runtime

TimerOwner: TypeAlias = Callable[[], Frame | None]
"""Gives the call whose timer is all that a replay is waiting for, if that is so by now."""

_LOOK_EVERY = 0.02
"""Seconds. A look goes through all the timers of the loop, which is too much to do for each record."""


def call_behind(callback: Any, *, or_waits: bool = False) -> Frame | None:
    """The call whose flow code, as opposed to the inside of an effect, one of a loop's callbacks belongs to.

    `or_waits` adds the inside of a wait for a person or a signal. It does not count as work, so a run could otherwise
    pause over a wait that has just been cancelled.
    """
    context = callback._context
    frame: Frame | None = context.get(current)
    if frame is None or callback.cancelled():
        return None
    effect = context.get(performing)
    is_flow_code = effect is None or effect.frame is not frame or (or_waits and frame.idle_waits)
    return frame if is_flow_code else None


class _Held(NamedTuple):
    due: float
    """When it would have fired if it had never been held, so that those which fired together do so again."""
    seconds_left: float
    timer: Any


class HeldTimers:
    """Those of one run."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._by_call: defaultdict[Frame, list[_Held]] = defaultdict(list)
        self._running: dict[Frame, Any] = {}
        self._first_held: dict[int, _Held] = {}
        """By their ids, since a timer's hash changes with its time."""
        self._next_look = 0.0

    def __bool__(self) -> bool:
        return bool(self._by_call)

    def hold(self) -> None:
        """Take out of the loop each timer that may cancel a call, but for those that `run_next` has put back."""
        scheduled = self._scheduled()
        others = []
        may_cancel: dict[Frame, bool] = {}
        for timer in scheduled:
            call = None if _only_ends_a_sleep(timer) else call_behind(timer)
            if call and call not in may_cancel:
                may_cancel[call] = call.runtime is self._runtime and _has_calls_under_way(call)
            if call and may_cancel[call] and timer is not self._running.get(call):
                self._take(timer, call)
            else:
                others.append(timer)
        if len(others) < len(scheduled):
            scheduled[:] = others
            heapq.heapify(scheduled)

    def _take(self, timer: Any, call: Frame) -> None:
        held = _Held(timer.when(), timer.when() - self._runtime.loop.time(), timer)
        first = self._first_held.setdefault(id(timer), held)
        timer._scheduled = False
        heapq.heappush(self._by_call[call], held._replace(due=first.due))

    def hold_now_and_then(self) -> None:
        """`hold`, unless this has just done so."""
        if self._runtime.loop.time() >= self._next_look:
            self.hold()
            self._next_look = self._runtime.loop.time() + _LOOK_EVERY

    def run_next(self, call: Frame, deadline: float) -> float | None:
        """Hold all but the earliest timer of a call, if that is due by the deadline, and give when it is."""
        self.hold()
        timer = self._running.get(call)  # each branch under one timeout asks for it
        if timer is None or timer.cancelled() or not timer._scheduled:
            held = self._by_call.get(call, [])
            while held and held[0].timer.cancelled():
                heapq.heappop(held)
            if not held or held[0].due > deadline:
                return None
            due, _, timer = heapq.heappop(held)
            self._running[call] = timer
            self._put_back(timer, due)
        when: float = timer.when()
        return when

    def release(self) -> None:
        """Let them all go on, each with the time that it had left."""
        now = self._runtime.loop.time()
        for held in self._by_call.values():
            for _, seconds_left, timer in held:
                if not timer.cancelled():
                    self._put_back(timer, now + seconds_left)
        self._by_call.clear()
        self._running.clear()

    def _put_back(self, timer: Any, when: float) -> None:
        timer._when = when
        timer._scheduled = True
        heapq.heappush(self._scheduled(), timer)

    def _scheduled(self) -> list[Any]:
        return getattr(self._runtime.loop, "_scheduled", [])


def _only_ends_a_sleep(timer: Any) -> bool:
    """A task that sleeps may be on its way to a record, and its timer cancels nothing."""
    return getattr(timer._callback, "__name__", "") == "_set_result_unless_cancelled"


def _has_calls_under_way(call: Frame) -> bool:
    return any(isinstance(child, Frame) for child in reversed(call.children))
