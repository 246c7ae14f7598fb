"""The one place where flows run side by side."""

from __future__ import annotations

import asyncio
import heapq
from collections import OrderedDict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from .calls import finish, hand_over, run_call
from .frame import Frame, here
from .result import Result
from .stopping import stop

if TYPE_CHECKING:
    from .flow import AnyFlow

MAX_CONCURRENT = 16
"""How many branches of a pattern run at once unless it says otherwise."""
_CROWD = 256
_BURST = 8
"""Once a crowd is under way, only so many calls start in one turn of the event loop.

A huge fan-out then holds up nothing else on the loop, and its first calls can end and free their memory meanwhile.
"""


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
        self._waiting: dict[Frame, int] = {}  # started and not yet handed over by next(), with their numbers
        self._taking_room: dict[Frame, None] = {}  # those of them that count towards a limit on concurrency
        self._ended: OrderedDict[Frame, None] = OrderedDict()  # those of them that have ended, in that order
        self._recorded: list[tuple[int, int, Frame]] = []  # a heap of those that ended in an earlier attempt
        self._wants_room = False
        self._changed = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._frame = here()
        self._frame.runtime.groups[self] = None
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Exception):  # it was not absorbed, even if a cancellation now overtakes it
            self._frame.mark_for_retry(list(self._frame.retry_keys or ()))
        try:
            await stop(frame.task for frame in self._waiting)
        finally:
            del self._frame.runtime.groups[self]
            for frame, number in self._waiting.items():
                self._results[number] = frame.result or finish(frame, "cancelled")  # before it could start

    def __len__(self) -> int:
        """How many results `next()` has still to give."""
        return len(self._waiting)

    @property
    def results(self) -> list[Result[Any]]:
        """After the block: every call's result, cancelled ones too, in the order they were started."""
        return [result for result in self._results if result]

    def start(self, flow: AnyFlow, input: Any, name: str | None = None, tag: object = None) -> int:
        """Start a call, and return its number in this group."""
        frame = self._frame.child(flow, input, name, tag, self)
        number = len(self._results)
        self._results.append(None)
        self._waiting[frame] = number
        self._taking_room[frame] = None
        position = frame.runtime.ended_at(frame)
        if position is not None:
            heapq.heappush(self._recorded, (position, number, frame))
        frame.task = frame.runtime.loop.create_task(run_call(frame), name=frame.path)
        return number

    def note_end(self, frame: Frame) -> None:
        """Called by the runtime when one of the group's calls has ended."""
        self._ended[frame] = None
        self._changed.set()

    def _ready(self) -> Frame | None:
        """The call whose result is to be handed over next, if it has ended."""
        frame = self._recorded[0][2] if self._recorded else next(iter(self._ended), None)
        return frame if frame in self._ended else None

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def has_room(self, limit: int) -> bool:
        """Wait until another call may start under a limit on concurrency, or else until `next()` has a result.

        Calls that wait for a person are set aside rather than pause the run, unless `limit` is 1, which keeps order.
        """
        while len(self._taking_room) >= limit and not self._ready():
            self._wants_room = limit > 1
            await self._change()
            self._wants_room = False
        return not self._ready()

    def set_askers_aside(self) -> bool:
        """Called when nothing else can move. Says whether that made room for a call that is waiting to start."""
        if not self._wants_room:
            return False
        askers = [frame for frame in self._taking_room if frame.only_waits(or_sleeps=False)]
        for frame in askers:
            del self._taking_room[frame]
        if askers:
            self._changed.set()
            self._frame.runtime.working(0)  # so that it looks again, even if no call is left to start
        return bool(askers)

    async def next(self) -> tuple[int, Result[Any]]:
        """The number and result of the next call to end. A failure is returned, unless no pattern may absorb it."""
        if not self._waiting:
            raise IndexError("the group has no call left to wait for")
        frame = self._ready()
        while frame is None:
            await self._change()
            frame = self._ready()
        if self._recorded:
            heapq.heappop(self._recorded)
        del self._ended[frame]
        self._taking_room.pop(frame, None)
        number = self._waiting.pop(frame)
        self._results[number] = frame.result
        return number, hand_over(frame)


async def gather(
    calls: Iterable[Call], *, max_concurrent: int = MAX_CONCURRENT, fail_fast: bool = True, group: Group | None = None
) -> list[Result[Any]]:
    """Every call's result, in the order given. A call is taken from `calls` only when a slot is free.

    The first failure cancels the rest and is raised. With `fail_fast=False`, failures are returned like the others.
    `group` is a new one in which to make the calls.
    """
    unstarted = iter(calls)
    more = True
    if group is None:
        group = Group()
    async with group:
        while more or group:
            if more and await group.has_room(max_concurrent):
                call = next(unstarted, None)
                if call is None:
                    more = False
                    continue
                started = group.start(*call) + 1
                if started % _BURST == 0 and len(group) >= _CROWD:
                    await asyncio.sleep(0)
            else:
                _, result = await group.next()
                if result.error and fail_fast:
                    raise result.error
    return group.results
