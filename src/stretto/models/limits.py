"""Limits that every model on one endpoint shares, across event loops and threads."""

from __future__ import annotations

import asyncio
import random
import threading
from collections import deque
from collections.abc import Hashable
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from ..core.frame import queued
from ..core.limiter import Limiter


@lru_cache(maxsize=4096)
def shared(kind: Any, purpose: Hashable, *settings: int) -> Any:
    """The one `kind(*settings)` that this process has for a purpose."""
    return kind(*settings)


class CoolDown:
    """After a 429 nobody sends until the wait is over.

    Then requests leave one by one, at random and shrinking intervals, so that a second 429 stops those still in line
    before they spend an attempt. Those turned away most often go first, or an unlucky one would run out of attempts.
    """

    def __init__(self) -> None:
        self.active = False
        self.refusals: WeakKeyDictionary[Any, int] = WeakKeyDictionary()  # in a row, for each task
        self._until = self._gap = 0.0
        self._lines: dict[int, Limiter] = {}  # by refusals
        self._heads: set[int] = set()

    def begin(self, seconds: float | None) -> float:
        """Hold everyone back for as long as the server said, or else for a time that doubles. Returns that time."""
        task = asyncio.current_task()
        self.refusals[task] = refusals = self.refusals.get(task, 0) + 1
        if seconds is None:
            seconds = 0.25 * 2 ** min(refusals, 7)
        self._until = max(self._until, asyncio.get_running_loop().time() + seconds)
        self._gap = min(seconds, 5) / 15
        self.active = True
        return seconds

    def accepted(self) -> None:
        self.refusals.pop(asyncio.current_task(), None)

    async def wait(self) -> None:
        now = asyncio.get_running_loop().time
        rank = self.refusals.get(asyncio.current_task(), 0)
        async with self._lines.setdefault(rank, Limiter(1)):
            self._heads.add(rank)
            try:
                with queued():
                    while (left := self._until - now()) > 0 or max(self._heads) > rank:
                        await asyncio.sleep(max(left, 0.001) + self._gap * random.random())
            finally:
                self._heads.discard(rank)
            # With nobody held back for a while, there is no crowd left to spread out.
            self.active = self._gap > 0.001 and -left < 20 * self._gap
            self._gap *= 0.97 * self.active
            self._until = max(self._until, now() + self._gap / 2)


class Share:
    """What one request counts for in a `PerMinute`, and until when."""

    __slots__ = ("amount", "expires")

    def __init__(self, amount: int, expires: float) -> None:
        self.amount, self.expires = amount, expires


class PerMinute:
    """At most `limit` units in any sixty seconds, in order of arrival. A request for more than that goes alone."""

    def __init__(self, limit: int) -> None:
        self._limit, self._used = limit, 0
        self._shares: deque[Share] = deque()
        self._turn = Limiter(1)
        self._lock = threading.Lock()

    async def take(self, amount: int) -> Share:
        now = asyncio.get_running_loop().time
        async with self._turn:
            while True:
                with self._lock:
                    while self._shares and self._shares[0].expires <= now():
                        expired = self._shares.popleft()
                        self._used, expired.expires = self._used - expired.amount, 0
                    if not self._used or self._used + amount <= self._limit:
                        self._used += amount
                        self._shares.append(share := Share(amount, now() + 60))
                        return share
                with queued():  # briefly, because a correction may make room sooner
                    await asyncio.sleep(min(0.25, self._shares[0].expires - now()))

    def correct(self, share: Share, amount: int) -> None:
        """Replace an estimate with what the request really used."""
        with self._lock:
            if share.expires:
                self._used, share.amount = self._used + amount - share.amount, amount
