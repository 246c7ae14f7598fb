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
        self._results: list[Result[Any] | None] = []
        self._waiting: dict[Frame, int] = {}  # started, and not yet handed over by next()
        self._counted: dict[Frame, None] = {}  # those of them that take up room
        self._full = False
        self._ended: OrderedDict[Frame, None] = OrderedDict()
        self._recorded: list[tuple[int, int, Frame]] = []
        self._changed = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._frame, self._on_end = here(), self._note_end
        self._frame.runtime.groups[self] = None
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Exception):  # it was not absorbed, even if a cancellation now overtakes it
            self._frame.loosen(list(self._frame.loose or ()))
        try:
            await stop(frame.task for frame in self._waiting)
        finally:
            del self._frame.runtime.groups[self], self._on_end
            for frame, index in self._waiting.items():
                self._results[index] = frame.result or finish(frame, "cancelled")  # before it could start

    def __len__(self) -> int:
        """How many results `next()` has still to give."""
        return len(self._waiting)

    @property
    def results(self) -> list[Result[Any]]:
        """After the block: every call's result, cancelled ones too, in the order they were started."""
        return [result for result in self._results if result]

    def start(self, flow: AnyFlow, input: Any, name: str | None = None, tag: object = None) -> int:
        """Start a call, and return its number in this group."""
        frame, index = self._frame.child(flow, input, name, tag), len(self._results)
        self._results.append(None)
        self._waiting[frame], self._counted[frame] = index, None
        if (place := frame.runtime.ended_at(frame)) is not None:
            heapq.heappush(self._recorded, (place, index, frame))
        frame.on_end, frame.task = self._on_end, frame.runtime.loop.create_task(run_call(frame), name=frame.path)
        return index

    def _note_end(self, frame: Frame) -> None:
        self._ended[frame] = None
        self._changed.set()

    def _ready(self) -> Frame | None:
        frame = self._recorded[0][2] if self._recorded else next(iter(self._ended), None)
        return frame if frame in self._ended else None

    async def has_room(self, limit: int) -> bool:
        """Wait until another call may start under a limit on concurrency, or else until `next()` has a result.

        Calls that wait for a person are set aside rather than pause the run, unless `limit` is 1, which keeps order.
        """
        while len(self._counted) >= limit and not self._ready():
            self._changed.clear()
            self._full = limit > 1
            await self._changed.wait()
            self._full = False
        return not self._ready()

    def set_askers_aside(self) -> bool:
        """Called when nothing else can move. Says whether that made room for a call that is waiting to start."""
        askers = [frame for frame in self._counted if frame.all_asking()] if self._full else []
        for frame in askers:
            del self._counted[frame]
            self._changed.set()
        if askers:
            self._frame.runtime.working(0)  # so that it looks again, even if no call is left to start
        return bool(askers)

    async def next(self) -> tuple[int, Result[Any]]:
        """The number and result of the next call to end. A failure is returned, unless no pattern may absorb it."""
        if not self._waiting:
            raise IndexError("the group has no call left to wait for")
        while not (frame := self._ready()):
            self._changed.clear()
            await self._changed.wait()
        if self._recorded:
            heapq.heappop(self._recorded)
        del self._ended[frame]
        self._counted.pop(frame, None)
        self._results[index := self._waiting.pop(frame)] = frame.result
        return index, hand_over(frame)


async def gather(
    calls: Iterable[Call], *, max_concurrent: int = MAX_CONCURRENT, fail_fast: bool = True
) -> list[Result[Any]]:
    """Every call's result, in the order given. A call is taken from `calls` only when a slot is free.

    The first failure cancels the rest and is raised. With `fail_fast=False`, failures are returned like the others.
    """
    waiting, more = iter(calls), True
    async with Group() as group:
        while more or group:
            if more and await group.has_room(max_concurrent):
                if (call := next(waiting, None)) is None:
                    more = False
                elif group.start(*call) % _BURST == _BURST - 1:
                    await asyncio.sleep(0)
            elif (error := (await group.next())[1].error) and fail_fast:
                raise error
    return group.results
