"""One call of a flow: its place in the run, and the limits that enclose it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from .deadline import Deadline
from .errors import DefinitionError, NotRecordable, StrettoError
from .events import Event, Warned
from .values import Json, canonical, hashed, plain

if TYPE_CHECKING:
    from .budget import Budget, Ledger
    from .flow import AnyFlow
    from .result import Result
    from .runtime import RunContext, Runtime
    from .usage import Usage

DEPTH_VARIABLE = "STRETTO_DEPTH"
"""Carries the depth of nesting into subprocesses."""

current: ContextVar[Frame | None] = ContextVar("stretto.frame", default=None)
performing: ContextVar[RunContext | None] = ContextVar("stretto.effect", default=None)

_NONE_YET: list[Any] = []  # shared by all that have no children, and never added to


class Frame:
    """Internal state of a call. Its key and path are fixed here, when the flow is called, not when it starts."""

    __slots__ = (
        "__weakref__", "_counts", "asking", "budget", "charges", "children", "closed", "deadlines", "depth", "doom",
        "draft", "edit", "ended_before", "flow", "guests", "input", "inside", "interrupts", "key", "last_effect",
        "ledgers", "listeners", "loose", "name", "on_end", "parent", "path", "place", "result", "runtime", "settings",
        "shown", "started", "task", "warnings",
    )  # fmt: skip
    task: asyncio.Task[Any]
    place: int  # among its parent's children

    def __init__(self, runtime: Runtime, parent: Frame | None, flow: AnyFlow, input: Any, name: str) -> None:
        self.runtime, self.parent, self.flow, self.input, self.name = runtime, parent, flow, input, name
        self.started, self.interrupts, self.last_effect = 0.0, 0, ""
        self.closed = self.ended_before = self.asking = False
        self.children: list[Frame | Result[Any]] = _NONE_YET  # each gives way to its result
        self.charges: list[Usage] = []
        self.warnings: list[str] | None = None
        self.budget: Budget | None = None  # given at the call, on top of the flow's own
        self.result: Result[Any] | None = None
        self.draft: Result[Any] | None = None
        self.edit: Result[Any] | None = None  # a fork's replacement for the output
        self.doom: StrettoError | None = None  # the call fails with this, whatever its code does next
        self.on_end: Callable[[Frame], None] | None = None  # set by the Group that gave it a task
        self.guests: dict[asyncio.Task[Any], None] | None = None  # tasks that the flow's own code started
        # The records of failures that nothing has been built on, which a resume tries again if the run ends here.
        # False marks one that this call's code was handed and may yet absorb: it counts only if the call fails.
        self.loose: dict[str, bool] | None = None
        self._counts: dict[str, int] | str | None = None
        if parent is None:
            self.path, self.depth, self.inside = name, 0, False
            self.settings: Mapping[str, Any] = {}
            self.ledgers: tuple[Ledger, ...] = ()
            self.deadlines: tuple[Deadline, ...] = ()
            self.listeners: tuple[Callable[[Event], None], ...] = ()
        else:
            repeat = parent.count(name)
            self.path = f"{parent.path}/{name}#{repeat + 1}" if repeat else f"{parent.path}/{name}"
            self.depth, self.inside, self.settings = parent.depth + 1, parent.inside, parent.settings
            self.ledgers, self.deadlines, self.listeners = parent.ledgers, parent.deadlines, parent.listeners
        try:
            self.shown = plain(input)
        except NotRecordable as error:
            error.path = self.path
            raise
        self.key = parent.key_for(name, canonical(self.shown)) if parent else "root"

    def child(self, flow: AnyFlow, input: Any, name: str | None = None, tag: object = None) -> Frame:
        name = (name or flow.name).replace("/", "|")
        if self.closed:
            fix = "Await it inside the flow, or use .run(detached=True) for a run of its own."
            raise DefinitionError(f"{name} was called after this flow had ended", path=self.path, fix=fix)
        frame = Frame(self.runtime, self, flow, input, name if tag is None else f"{name}[{tag}]".replace("/", "|"))
        frame.place, self.children = len(self.children), self.children or []
        self.children.append(frame)
        return frame

    def count(self, what: str) -> int:
        """How often `what` came up in this call before."""
        counts = self._counts
        if counts is None:  # most calls do one thing only, and need no table
            self._counts = what
            return 0
        if not isinstance(counts, dict):
            counts = self._counts = {counts: 1}
        counts[what] = (seen := counts.get(what, 0)) + 1
        return seen

    def key_for(self, name: str, content: str, builds: bool = True) -> str:
        """The key of a call or effect made here, which `builds` on every failure so far, or else of an event."""
        if self.loose and builds and not self.task.cancelling():  # cleaning up after a cancellation builds on nothing
            self.loose = None
        key = hashed(self.key, name, content)
        return hashed(key, str(repeat)) if (repeat := self.count(key)) else key

    def loosen(self, keys: Iterable[str], certain: bool = True) -> None:
        if self.loose is None:
            self.loose = {}
        self.loose.update(dict.fromkeys(keys, certain))

    def to_retry(self) -> list[str]:
        return [key for key, certain in (self.loose or {}).items() if certain]

    def lineage(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.parent

    def all_asking(self) -> bool:
        """Whether every branch under this call is at a question, and none awaits something unknown to the runtime."""
        running = [child for child in self.children if isinstance(child, Frame)]
        guests = sum(not task.done() for task in self.guests or ())
        return self.asking or (bool(running) and guests <= len(running) and all(map(Frame.all_asking, running)))

    def host(self, task: asyncio.Task[Any]) -> None:
        """Adopt a task that this flow's code started, so that it cannot outlive the call."""
        if self.guests is None:
            self.guests = {}
            self.runtime.interleave()
        self.guests[task] = None

    def interrupt(self) -> None:
        """Cancel this call alone. Only from a loop callback, when its task is sure to be suspended inside it."""
        if not self.closed:
            self.interrupts += 1
            self.task.cancel()

    def charge(self, usage: Usage) -> None:
        frame: Frame | None = self
        while frame:
            frame.charges.append(usage)
            frame = frame.parent
        for ledger in self.ledgers:
            ledger.spend(usage)

    def working(self, change: int) -> None:
        self.runtime.working(change)
        for deadline in self.deadlines:
            deadline.count(working=change)

    def send(self, event: Event) -> None:
        event.path, event.time = self.path, self.runtime.now()
        for listener in self.listeners:
            listener(event)

    def note(self, name: str, data: Json) -> bool:
        """Record an event, and say whether it is new rather than replayed."""
        return self.runtime.note(self, self.key_for(f"/{name}", canonical(data), builds=False), name, data)

    def warn(self, text: str) -> None:
        located = f"{self.path}: {text}"
        for frame in self.lineage():
            if frame.warnings is None:
                frame.warnings = []
            frame.warnings.append(located)
        if self.note("warning", {"text": text}):
            self.send(Warned(text))


def here() -> Frame:
    """The call whose code is running."""
    if (frame := current.get()) is None:
        raise DefinitionError("this works only inside a running flow", fix="Put it in a @flow function and run that.")
    return frame


@contextmanager
def queued() -> Iterator[None]:
    """Wait for a turn or a person: the time counts against no timeout, and a request held here has not been sent."""
    frame, context = current.get(), performing.get()
    if frame is None:
        yield
        return
    own = context if context and context.frame is frame else None
    extra = 0 if own else 1  # an effect is counted as work already
    frame.working(extra)
    for deadline in frame.deadlines:
        deadline.count(waiting=1)
    try:
        if own:
            own.waiting = True
        yield
        if own:
            own.waiting = False
    finally:
        for deadline in frame.deadlines:
            deadline.count(waiting=-1)
        frame.working(-extra)
