"""Lets waiting tasks through one at a time, in journal order."""

from __future__ import annotations

import asyncio
import heapq
import itertools
from collections.abc import Callable


class Turnstile:
    """Releases the earliest place that is being awaited, once the last release has had its effects.

    asyncio cannot say when tasks have settled, so this waits for `patience` turns of the loop in which no call
    started or ended. It never waits for a place that nobody asks for.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, on_idle: Callable[[], None]) -> None:
        self.patience = 3  # the longest chain of wake-ups inside a Group
        self.quiet = 0
        self.line: list[tuple[float, int, asyncio.Future[None]]] = []
        self.on_idle: Callable[[], None] | None = on_idle
        self._loop = loop
        self._arrivals = itertools.count()
        self._turning = False

    def wait(self, place: float) -> asyncio.Future[None]:
        turn = self._loop.create_future()
        heapq.heappush(self.line, (place, next(self._arrivals), turn))
        self.poke()
        return turn

    def poke(self) -> None:
        """Call `on_idle` once the tasks have settled and the line is empty."""
        self.quiet = 0
        if not self._turning:
            self._turning = True
            self._loop.call_soon(self._turn)

    def _turn(self) -> None:
        self.quiet += 1
        while self.quiet > self.patience:
            if not self.line:
                self._turning = False
                return self.on_idle() if self.on_idle else None
            if not (turn := heapq.heappop(self.line)[2]).done():
                turn.set_result(None)
                self.quiet = 0
        self._loop.call_soon(self._turn)
        return None
