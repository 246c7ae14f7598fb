"""A run's events as progress on stderr: a live tree on a terminal, and plain lines elsewhere."""

from __future__ import annotations

import sys
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass, field
from itertools import islice

from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress as Bar, TextColumn, TimeRemainingColumn
from rich.text import Text

from ..core.events import Asked, Delta, Emitted, Event, Finished, Started, Warned
from ..journal.reader import StepInfo, read_steps
from ..journal.records import LeftOut, Record
from ..journal.stores.protocol import brief_records
from .output import MARKS, count, one_line, say, seconds
from .places import Place

SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
BREADTHS = (12, 6, 3, 1)
"""How many children of a step to show. The first with which the tree fits the screen is used."""

Advance = Callable[[object], None]
"""Counts one more as done. Its argument is shown beside the count."""


def progress(run_id: str, title: str, place: Place, *, quiet: bool, may_redo: bool) -> Progress:
    """Return the display for one attempt at a run, of the kind that suits stderr. `may_redo` is of finished work."""
    if quiet:
        return Progress()
    heading = f"Run {run_id}: {one_line(title)}"
    console = _screen()
    if not console:
        return Lines(heading)
    store = place.store(run_id)
    if not store.info(run_id):
        return Tree(heading, title, console, ())
    return Tree(heading, title, console, store.records(run_id) if may_redo else brief_records(store, run_id))


def _screen() -> Console | None:
    console = Console(stderr=True)
    return console if sys.stderr.isatty() and console.is_interactive else None


@contextmanager
def bar(total: int, noun: str, *, quiet: bool) -> Iterator[Advance]:
    """Show progress through many things: a bar on a terminal, and a line every few seconds elsewhere."""
    console = None if quiet else _screen()
    done = 0
    said = time.monotonic()
    columns = (
        BarColumn(20),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
    )
    shown = Bar(*columns, console=console, transient=True, disable=not console, refresh_per_second=4)
    task = shown.add_task("", total=total, note="")

    def advance(note: object) -> None:
        nonlocal done, said
        done += 1
        if console:
            shown.update(task, completed=done, note=note)
        elif not quiet and time.monotonic() - said > 5:
            said = time.monotonic()
            say(f"{done:,} of {count(total, noun)}  {note}")

    with redirect_stdout(sys.stderr), shown if console else nullcontext():
        yield advance


class Progress:
    """Shows only its heading and warnings."""

    def __init__(self, heading: str = "") -> None:
        self._heading = heading

    def begin(self) -> None:
        """Say that the run has started."""
        if self._heading:
            say(self._heading)

    def add(self, event: Event) -> None:
        """Take in an event of the run."""
        if isinstance(event, Warned):
            say(f"Warning: {one_line(event.path, 200)}: {one_line(event.text, 1000)}", "yellow")

    def refresh(self) -> None:
        """Draw again, if this display is one that moves."""

    @contextmanager
    def shown(self) -> Iterator[None]:
        """Hold the screen while the run goes on."""
        with redirect_stdout(sys.stderr):  # what a flow prints is no part of its answer
            yield

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """Leave the screen to a question."""
        yield


class Lines(Progress):
    """Prints a line as each agent starts and each step ends, for a log."""

    def add(self, event: Event) -> None:
        match event:
            case Started(kind="Agent"):
                say(f"started    {one_line(event.path, 200)}")
            case Finished() if "/" in event.path:
                figures = _figures(event.duration, event.usage.total_tokens).strip()
                say(f"{event.status:10} {one_line(event.path, 200)}  {figures}")
            case Emitted():
                say(f"{one_line(event.name):10} {one_line(event.path, 200)}  {one_line(event.data, 160)}")
            case _:
                super().add(event)


@dataclass(eq=False)
class Step:
    """A node of the live tree. It keeps only the children that it might show, so a long run is no slower to draw."""

    name: str
    started: float
    parent: Step | None
    status: str = "unfinished"
    duration: float | None = None
    tokens: int = 0
    note: str = ""
    running: dict[Step, None] = field(default_factory=dict)
    ended: deque[Step] = field(default_factory=lambda: deque(maxlen=BREADTHS[0]))
    statuses: Counter[str] = field(default_factory=Counter)
    recalled: dict[str, Step] = field(default_factory=dict)

    def finish(self, event: Finished) -> None:
        """Note how the step ended."""
        self.status = event.status
        self.duration = event.duration
        self.note = event.error["message"] if event.error and not self.statuses["failed"] else ""
        self._charge(event.usage.total_tokens - self.tokens)
        if self.parent:
            del self.parent.running[self]
            self.parent.ended.append(self)
            self.parent.statuses[self.status] += 1

    def recall(self, child: StepInfo) -> None:
        """Show a child that an earlier attempt completed, and whose replay sends no events."""
        step = Step(child.name, child.started, self, child.status, note="done earlier")
        self.recalled[child.name] = step
        step.duration = (child.ended or child.started) - child.started
        step._charge(child.usage.total_tokens)
        self.ended.append(step)
        self.statuses[step.status] += 1

    def recall_items(self, items: LeftOut) -> None:
        """Count the folded items of a fan-out, which are known only together."""
        self._charge(sum(usage.total_tokens for usage in items.charges))
        self.statuses["completed"] += len(items.outputs)

    def start(self, child: Step) -> None:
        """Add a child that has begun."""
        self.running[child] = None
        stale = self.recalled.pop(child.name, None)
        if stale:  # a change has made it run again
            self._charge(-stale.tokens)
            self.statuses -= Counter([stale.status])
            if stale in self.ended:
                self.ended.remove(stale)

    def _charge(self, tokens: int) -> None:
        self.tokens += tokens
        if self.parent:
            self.parent._charge(tokens)

    def rows(self, breadth: int, depth: int = 0) -> Iterator[Text]:
        """Yield the rows of this step and of up to `breadth` children, running and recent ones first."""
        yield self._row(depth)
        if depth and self.duration is not None and breadth < BREADTHS[0]:
            return
        children = list(islice([*islice(self.running, breadth), *reversed(self.ended)], breadth))
        total = len(self.running) + self.statuses.total()
        if len(children) < total:
            counts = self.statuses + Counter(running=len(self.running))
            summary = ", ".join(f"{number:,} {status}" for status, number in counts.items())
            yield Text(f"{'  ' * (depth + 1)}… {count(total, 'step')}: {summary}", "dim")
        for child in sorted(children, key=lambda step: step.started):
            yield from child.rows(breadth, depth + 1)

    def _row(self, depth: int) -> Text:
        now = time.time()
        mark, color = MARKS[self.status]
        if self.status == "unfinished":
            mark = SPINNER[int(now * 10) % len(SPINNER)]
        figures = _figures(now - self.started if self.duration is None else self.duration, self.tokens)
        name = f" {one_line(self.name, 60):{max(30 - 2 * depth, 1)}} "
        return Text.assemble("  " * depth, (mark, color), name, (f"{figures:24} {one_line(self.note, 120)}", "dim"))


class Tree(Progress):
    """Draws the run's steps as a live tree that fits the terminal."""

    def __init__(self, heading: str, title: str, console: Console, earlier: Sequence[Record]) -> None:
        super().__init__(heading)
        self._title = title
        root = read_steps(earlier)
        self._earlier = {step.path: step for step in root.walk()} if root else {}
        self._left_out: defaultdict[str, list[LeftOut]] = defaultdict(list)
        for record in earlier:
            if isinstance(record, LeftOut):
                self._left_out[record.key].append(record)
        self._live = Live(console=console, auto_refresh=False, transient=True)
        self._open: dict[str, Step] = {}
        self._root: Step | None = None
        self._held: list[Event] | None = None

    def add(self, event: Event) -> None:
        step = self._open.get(event.path)
        match event:
            case Started():
                self._start(event)
            case Finished() if step:
                self._open.pop(event.path).finish(event)
            case Delta() if step:
                step.note = (step.note + event.text)[-40:]
            case Emitted() if step:
                step.note = f"{event.name} {one_line(event.data)}"
            case Asked() if step:
                step.note = "asks a person"
            case Warned() if self._held is not None:
                self._held.append(event)
            case _:
                super().add(event)

    def _start(self, event: Started) -> None:
        above, _, name = event.path.rpartition("/")
        step = Step(name if above else self._title, event.time, self._open.get(above))
        self._open[event.path] = step
        if step.parent:
            step.parent.start(step)
        if event.path in self._earlier:
            self._recall(step, self._earlier.pop(event.path))
        self._root = self._root or step

    def _recall(self, step: Step, earlier: StepInfo) -> None:
        for items in self._left_out.pop(earlier.key, ()):
            step.recall_items(items)
        for child in earlier.steps:
            if child.status == "completed":
                step.recall(child)

    def refresh(self) -> None:
        if self._root and self._live.is_started:
            self._live.update(self._picture(self._root), refresh=True)

    def _picture(self, root: Step) -> Group:
        width, height = self._live.console.size
        for breadth in BREADTHS:
            rows = list(islice(root.rows(breadth), height))
            if len(rows) < height - 2:
                break
        for row in rows:
            row.rstrip()
            row.truncate(width, overflow="ellipsis")
        return Group(*rows[: height - 2])

    @contextmanager
    def shown(self) -> Iterator[None]:
        with super().shown(), self._live:
            yield
        if self._root:
            self._live.console.print(self._picture(self._root))

    @contextmanager
    def hidden(self) -> Iterator[None]:
        self._live.update(Group())
        self._live.stop()
        held: list[Event] = []
        self._held = held
        try:
            yield
        finally:
            self._held = None
            for event in held:
                self.add(event)
            self._live.start()


def _figures(duration: float, tokens: int) -> str:
    return f"{seconds(duration):>7}  {count(tokens, 'token')}" if tokens else f"{seconds(duration):>7}"
