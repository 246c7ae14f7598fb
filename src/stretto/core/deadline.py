"""A call's timeout."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .frame import Frame

GRACE = 5.0
"""Seconds that a timed-out call has for cleaning up before it is cancelled again."""


class Deadline:
    """A clock that stands still while all the work under it is waiting for a turn or a person."""

    def __init__(self, frame: Frame, seconds: float) -> None:
        self._frame, self._left, self._due = frame, seconds, 0.0
        self._loop = asyncio.get_running_loop()
        self._working = self._waiting = 0
        self._timer: asyncio.TimerHandle | None = None
        self._over = False
        self.count()

    @property
    def left(self) -> float:
        return self._due - self._loop.time() if self._timer else self._left

    def count(self, working: int = 0, waiting: int = 0) -> None:
        self._working += working
        self._waiting += waiting
        if self._over:
            return
        still = 0 < self._working <= self._waiting
        if still and self._timer:
            self._timer.cancel()
            self._left, self._timer = self._due - self._loop.time(), None
        elif not still and not self._timer:
            self._due = self._loop.time() + self._left
            self._timer = self._loop.call_later(max(self._left, 0), self._fire)

    def _fire(self) -> None:
        if self._over:
            self._frame.interrupt()
        else:
            self._over = True
            self._frame.runtime.time_out(self._frame)
        self._timer = self._loop.call_later(GRACE, self._fire)

    def close(self) -> None:
        self._over = True
        if self._timer:
            self._timer.cancel()
