"""One call of a flow: its place in the run, and the limits that enclose it."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from .cleanup import Cleanup, cleanup_in
from .errors import DefinitionError, NotRecordable, StrettoError
from .events import Event, Warned
from .values import Json, hashed, hashed_json, plain, snapshot

if TYPE_CHECKING:
    from .budget import Budget, Ledger
    from .concurrency import Group
    from .deadline import Deadline
    from .flow import AnyFlow
    from .folds import FoldedResults
    from .result import Result
    from .runtime import RunContext, Runtime
    from .unverified import FailedChecks
    from .usage import Usage

DEPTH_VARIABLE = "STRETTO_DEPTH"
"""Carries the depth of nesting into subprocesses."""
ROOT = "root"
"""The key of a run's first call."""
LONG_LIST = 8
"""Items from which a flow is offered to take a list in its own way."""

current: ContextVar[Frame | None] = ContextVar("stretto.frame", default=None)
"""The call whose code is running."""
performing: ContextVar[RunContext | None] = ContextVar("stretto.effect", default=None)
"""The effect that is being done."""


class TakenInput(NamedTuple):
    """A call's input as it was at the moment of the call."""

    value: Any
    """What `execute` is given."""
    json: Json
    digest: str
    """`hashed_json` of that, under the caller's scope and the call's name."""


class Frame:
    """The state of one call. Its key, path and input are fixed when the flow is called, not when it starts."""

    __slots__ = (
        "__weakref__", "_counts", "approved", "budget", "cancelling", "charges", "children", "cleanup", "closed",
        "deadlines", "depth", "draft", "failed_calls", "failed_checks", "flow", "folded", "forced_error",
        "given_result", "group", "idle_waits", "in_step", "index", "input", "input_json", "interrupts", "key",
        "last_effect", "ledgers", "listeners", "name", "next_index", "outer_exception", "own_tasks", "parent", "path",
        "replayed", "result", "retry_keys", "runtime", "saw_cancellation", "scope", "settings", "sleeps", "started",
        "task", "warnings",
    )  # fmt: skip

    # Set when the call starts.
    task: asyncio.Task[Any]
    cancelling: int
    """How many requests to cancel its task were already open."""
    outer_exception: BaseException | None
    """What the code around the call was handling, which is not this call's own to clean up after."""

    # Set when it ends.
    next_index: int
    """The `index` of the first call that its parent makes after that."""

    # Set by `root` or `child`.
    key: str
    scope: str
    """What the keys of its calls and effects are made from: its own key, unless it was begun afresh."""
    index: int
    """Its place among its parent's children."""
    path: str
    depth: int
    in_step: bool
    """It is a step that is being done, or was called from one, so a resume may skip it along with that step."""
    settings: Mapping[str, Any]
    ledgers: tuple[Ledger, ...]
    deadlines: tuple[Deadline, ...]
    listeners: tuple[Callable[[Event], None], ...]

    def __init__(self, runtime: Runtime, parent: Frame | None, flow: AnyFlow, name: str) -> None:
        self.runtime = runtime
        self.parent = parent
        self.flow = flow
        self.name = name
        self.started = 0.0
        self.closed = False
        self.replayed = False  # an earlier attempt saw it end, so it has nothing new to tell
        self.idle_waits = 0  # for a person, a signal or a time, during which the run may pause
        self.sleeps = 0  # how many of those are for a time
        self.approved = False  # a person has just allowed this very tool call
        self.interrupts = 0  # how often the runtime has cancelled its task in order to stop this call alone
        self.saw_cancellation = False
        self.last_effect = ""
        self.children: list[Frame | Result[Any]] = []  # each is replaced by its result
        self.folded: FoldedResults | None = None  # the items that it passes over, which are not among its children
        self.charges: list[Usage] = []
        self.warnings: list[str] | None = None
        self.budget: Budget | None = None  # given at the call, on top of the flow's own
        self.result: Result[Any] | None = None
        self.draft: Result[Any] | None = None
        self.given_result: Result[Any] | None = None  # a fork's replacement for the output
        self.forced_error: StrettoError | None = None  # the call fails with this, whatever its code does next
        self.group: Group | None = None  # that started it, until it ends
        self.own_tasks: dict[asyncio.Task[Any], None] | None = None  # those that the flow's own code started
        self.cleanup: Cleanup | None = None  # what its parent was cleaning up after when it made this call
        self.failed_calls: tuple[str, ...] = ()  # the keys of its first few calls that failed
        self.failed_checks: FailedChecks | None = None  # the unverified work that its code holds
        self.retry_keys: dict[str, bool] | None = None  # see `mark_for_retry`
        self._counts: dict[str, int] = {}

    @staticmethod
    def root(runtime: Runtime, flow: AnyFlow, input: Any, name: str) -> Frame:
        """The first call of a run."""
        frame = Frame(runtime, None, flow, name)
        frame.key = frame.scope = ROOT
        frame.path = name
        frame.depth = 0
        frame.in_step = False
        frame.settings = {}
        frame.ledgers = ()
        frame.deadlines = ()
        frame.listeners = ()
        frame.take_input(input)
        return frame

    def child(
        self,
        flow: AnyFlow,
        input: Any,
        name: str | None = None,
        tag: object = None,
        group: Group | None = None,
    ) -> Frame:
        """A call made by this one's code. In its path, `name` replaces the flow's own and `tag` follows in brackets."""
        name = name or flow.name
        if tag is not None:
            name = f"{name}[{tag}]"
        name = name.replace("/", "|")
        if self.closed:
            fix = "Await it inside the flow, or use .run(detached=True) for a run of its own."
            raise DefinitionError(f"{name} was called after this flow had ended", path=self.path, fix=fix)
        repeat = self.count(name)
        frame = Frame(self.runtime, self, flow, name)
        frame.path = f"{self.path}/{name}#{repeat + 1}" if repeat else f"{self.path}/{name}"
        frame.depth = self.depth + 1
        frame.in_step = self.in_step
        frame.settings = self.settings
        frame.ledgers = self.ledgers
        frame.deadlines = self.deadlines
        frame.listeners = self.listeners
        frame.group = group
        if type(input) is list and len(input) >= LONG_LIST and (taken := flow.take_long_list(input, frame)):
            frame.input, frame.input_json, first = taken
        else:
            frame.take_input(input)
            first = hashed_json(self.scope, name, frame.input_json)
        frame.cleanup = cleanup_in(self, not repeat)
        frame.key = frame.scope = self.next_key(name, first, frame)
        if self.failed_checks:
            frame.failed_checks = self.failed_checks.within(frame.input_json)
        frame.index = len(self.children)
        self.children.append(frame)
        return frame

    def take_input(self, input: Any) -> None:
        """Keep the input as it is at this moment, so that a later change to the caller's object alters nothing."""
        if type(input) is str:
            self.input: Any = input
            self.input_json: Json = input
            return
        try:
            self.input_json = plain(input)
        except NotRecordable as error:
            error.path = self.path
            raise
        self.input = snapshot(input)

    # Keys

    def count(self, what: str) -> int:
        """How often `what` came up in this call before."""
        seen = self._counts.get(what, 0)
        self._counts[what] = seen + 1
        return seen

    def next_key(self, name: str, first: str, made: Frame | Json) -> str:
        """The key of a call or an effect that this call's code makes now. `made` is the call, or the effect's input.

        `first` is the digest of this call's scope, the name and the content. The key follows from that and from how
        many identical ones came before. Nothing in it depends on timing, so concurrent branches cannot get each other's
        records.
        """
        if self.retry_keys and not self.is_being_cancelled():
            self.retry_keys = None  # the code has gone on from those failures, so a resume must repeat them
        number = self._counts.get(first, 0)
        self._counts[first] = number + 1
        if self.runtime.matcher:
            return self.runtime.matcher.key_for(self, name, first, number, made)
        return numbered(first, number) if number else first

    # Failures

    def mark_for_retry(self, keys: Iterable[str], certain: bool = True) -> None:
        """Note the records of failures on which nothing has been built. If the run ends here, a resume retries them.

        One that is not `certain` was handed to this call's code, which may yet absorb it. It counts only if the call
        fails.
        """
        if self.retry_keys is None:
            self.retry_keys = {}
        self.retry_keys.update(dict.fromkeys(keys, certain))

    def keys_to_retry(self) -> list[str]:
        """Those that were marked for certain."""
        return [key for key, certain in (self.retry_keys or {}).items() if certain]

    # Tasks

    def lineage(self) -> Iterator[Frame]:
        """This call and those around it, innermost first."""
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.parent

    def only_waits(self, *, or_sleeps: bool) -> bool:
        """Whether each branch under this call waits for a person or a signal, and none for something unknown to us."""
        if self.idle_waits:
            return or_sleeps or not self.sleeps
        running = [child for child in self.children if isinstance(child, Frame)]
        live_tasks = sum(not task.done() for task in self.own_tasks or ())
        if not running or live_tasks > len(running):
            return False
        return all(child.only_waits(or_sleeps=or_sleeps) for child in running)

    def adopt_task(self, task: asyncio.Task[Any]) -> None:
        """Take charge of a task that this flow's code started, so that it cannot outlive the call."""
        if self.own_tasks is None:
            self.own_tasks = {}
            self.runtime.calls_with_tasks += 1
        self.own_tasks[task] = None

    def cancel_own_tasks(self) -> None:
        """Cancel the tasks that any code under this call has started, also those that have been cancelled before."""
        for task in self.own_tasks or ():
            task.cancel()
        for child in self.children:
            if isinstance(child, Frame):
                child.cancel_own_tasks()

    def interrupt(self) -> None:
        """Cancel this call alone. Only from a loop callback, when its task is sure to be suspended inside it."""
        if not self.closed:
            self.interrupts += 1
            self.task.cancel()

    def is_being_cancelled(self) -> bool:
        """Whether the code that is running is on its way out after a cancellation."""
        handled = sys.exception()
        while handled is not None and handled is not self.outer_exception:
            if isinstance(handled, asyncio.CancelledError):
                return True
            if not self.task.cancelling() or isinstance(handled, TimeoutError | BaseExceptionGroup):
                break  # `asyncio.timeout` and `TaskGroup` raise these in place of a cancellation of their own
            handled = handled.__context__  # the cleanup may have met an error in its turn
        return self.saw_cancellation and self.task.cancelling() > self.cancelling

    # Accounts and events

    def charge(self, usage: Usage) -> None:
        """Add to the usage of this call and those around it, and to their budgets."""
        frame: Frame | None = self
        while frame:
            frame.charges.append(usage)
            frame = frame.parent
        for ledger in self.ledgers:
            ledger.spend(usage)

    def working(self, change: int) -> None:
        """Count work under this call that will move on by itself."""
        self.runtime.working(change)
        for deadline in self.deadlines:
            deadline.count(working=change)

    def send(self, event: Event) -> None:
        """Give an event to those who are watching."""
        event.path = self.path
        event.time = self.runtime.now()
        for listener in self.listeners:
            listener(event)

    def note(self, name: str, data: Json) -> bool:
        """Record an event, and say whether it is new rather than replayed."""
        first = hashed_json(self.scope, f"/{name}", data)
        return self.runtime.note(self, numbered(first, self.count(first)), name, data)

    def warn(self, text: str) -> None:
        """Add to the warnings of this call and those around it."""
        located = f"{self.path}: {text}"
        for frame in self.lineage():
            if frame.warnings is None:
                frame.warnings = []
            frame.warnings.append(located)
        if self.note("warning", {"text": text}):
            self.send(Warned(text))


def numbered(first: str, number: int) -> str:
    """The key of one among identical calls or effects, given the key of the first."""
    return hashed(first, str(number)) if number else first


def here() -> Frame:
    """The call whose code is running."""
    frame = current.get()
    if frame is None:
        raise DefinitionError("this works only inside a running flow", fix="Put it in a @flow function and run that.")
    return frame


@contextmanager
def queued() -> Iterator[None]:
    """Wait for a turn or a person: the time counts against no timeout, and a request held here has not been sent."""
    frame = current.get()
    if frame is None:
        yield
        return
    effect = performing.get()
    if effect and effect.frame is not frame:
        effect = None
    uncounted = 0 if effect else 1  # an effect is counted as work already
    frame.working(uncounted)
    for deadline in frame.deadlines:
        deadline.count(waiting=1)
    try:
        if effect:
            effect.waiting = True
        yield
        if effect:
            effect.waiting = False  # not in `finally`: if it is cancelled here, it was never sent
    finally:
        for deadline in frame.deadlines:
            deadline.count(waiting=-1)
        frame.working(-uncounted)
