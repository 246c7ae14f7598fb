"""The one place where flows run side by side."""

from __future__ import annotations

import asyncio
import heapq
from collections import OrderedDict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from .calls import finish, hand_over, run_call, stop
from .frame import Frame, here
from .result import Result

if TYPE_CHECKING:
    from .flow import AnyFlow

MAX_CONCURRENT = 16
"""How many branches of a pattern run at once unless it says otherwise."""
_BURST = 256  # calls started in one turn of the event loop, so that a huge fan-out does not hold up all else on it


class Call(NamedTuple):
    """A flow and its input. In the path, `name` replaces the flow's own and `tag` follows it in brackets."""

    flow: AnyFlow
    input: Any
    name: str | None = None
    tag: object = None


class Group:
    """Calls that run side by side. Leaving the `async with` cancels those still running, and waits for them.

    On resume `next()` gives the results in the order it first did, so any decision made from that order stands.
    """

    def __init__(self) -> None:
        self._frames: list[Frame] = []
        self._waiting: dict[Frame, int] = {}  # started, and not yet handed over by next()
        self._ended: OrderedDict[Frame, None] = OrderedDict()
        self._recorded: list[tuple[int, int]] = []
        self._changed = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._frame = here()
        self._frame.runtime.branching(+1)
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Exception):  # it was not absorbed, even if a cancellation now overtakes it
            self._frame.loosen(list(self._frame.loose or ()))
        try:
            await stop(frame.task for frame in self._waiting)
        finally:
            self._frame.runtime.branching(-1)
            for frame in self._waiting:
                if frame.result is None:  # cancelled before it could start
                    finish(frame, "cancelled")

    def __len__(self) -> int:
        """How many results `next()` has still to give."""
        return len(self._waiting)

    @property
    def results(self) -> list[Result[Any]]:
        """After the block: every call's result, cancelled ones too, in the order they were started."""
        return [frame.result for frame in self._frames if frame.result]

    def start(self, flow: AnyFlow, input: Any, name: str | None = None, tag: object = None) -> int:
        """Start a call, and return its number in this group."""
        frame, index = self._frame.child(flow, input, name, tag), len(self._frames)
        self._frames.append(frame)
        self._waiting[frame] = index
        if (place := frame.runtime.ended_at(frame)) is not None:
            heapq.heappush(self._recorded, (place, index))
        frame.on_end, frame.task = self._note_end, frame.runtime.loop.create_task(run_call(frame))
        return index

    def _note_end(self, frame: Frame) -> None:
        self._ended[frame] = None
        self._changed.set()

    async def next(self) -> tuple[int, Result[Any]]:
        """The number and result of the next call to end. A failure is returned, unless no pattern may absorb it."""
        if not self._waiting:
            raise IndexError("the group has no call left to wait for")
        while not (self._frames[self._recorded[0][1]] in self._ended if self._recorded else self._ended):
            self._changed.clear()
            await self._changed.wait()
        frame = self._frames[heapq.heappop(self._recorded)[1]] if self._recorded else next(iter(self._ended))
        del self._ended[frame]
        return self._waiting.pop(frame), hand_over(frame)


async def gather(
    calls: Iterable[Call], *, max_concurrent: int = MAX_CONCURRENT, fail_fast: bool = True
) -> list[Result[Any]]:
    """Every call's result, in the order given. A call is taken from `calls` only when a slot is free.

    The first failure cancels the rest and is raised. With `fail_fast=False`, failures are returned like the others.
    """
    waiting = iter(calls)
    async with Group() as group:
        while True:
            while len(group) < max_concurrent and (call := next(waiting, None)):
                if group.start(*call) % _BURST == _BURST - 1:
                    await asyncio.sleep(0)
            if not group:
                return group.results
            _, result = await group.next()
            if fail_fast and result.error:
                raise result.error
