"""A concurrency limit that holds across every event loop and thread of the process."""

from __future__ import annotations

import asyncio
import threading
from collections import OrderedDict

from .frame import queued


class Limiter:
    """Lets `size` holders in at once, in order of arrival. Waiting here counts against no timeout."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._lock = threading.Lock()
        self._line: OrderedDict[asyncio.Future[None], None] = OrderedDict()

    def try_acquire(self) -> bool:
        with self._lock:
            if taken := self._free > 0:
                self._free -= 1
            return taken

    async def acquire(self) -> None:
        with self._lock:
            if self._free > 0:
                self._free -= 1
                return
            turn = asyncio.get_running_loop().create_future()
            self._line[turn] = None
        try:
            with queued():
                await turn
        except BaseException:
            with self._lock:
                granted = turn not in self._line
                self._line.pop(turn, None)
            if granted:
                self.release()
            raise

    def release(self) -> None:
        with self._lock:
            if not self._line:
                self._free += 1
                return
            turn, _ = self._line.popitem(last=False)
        turn.get_loop().call_soon_threadsafe(lambda: turn.done() or turn.set_result(None))

    async def __aenter__(self) -> None:
        await self.acquire()

    async def __aexit__(self, *_: object) -> None:
        self.release()
