"""What stands for the finished items of a large fan-out, which a resume neither loads nor replays.

Such an item is *folded*: the journal has, beside its records, a short account of all that the rest of the run can see
of it. A run that lacks a folded item's records goes on exactly as one whose fan-out had passed that item over.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias, TypeVar, overload

from ..text.strings import TextSet
from .frame import Frame
from .result import Result
from .settings import Setting
from .values import Json

if TYPE_CHECKING:
    from .flow import AnyFlow
    from .runtime import Runtime

T = TypeVar("T")
Replayer: TypeAlias = Callable[[Callable[[], Awaitable[T]]], T]
"""Runs flow code as if it were that of one call, with the run's whole journal to answer it. It does nothing new."""


class FoldedItem(NamedTuple):
    """The account of one item."""

    key: str
    """That of its call."""
    place: int
    """In the fan-out's input."""
    output: Json
    written: list[str]
    """The texts that its models wrote."""


@dataclass
class FoldedItems:
    """Those of one call, as a resume has them."""

    outputs: dict[int, Json] = field(default_factory=dict)
    """By their places."""
    written: list[str] = field(default_factory=list)


class Folds(Protocol):
    """A runtime's part in folding."""

    def add(self, frame: Frame, definition: str, items: Sequence[FoldedItem]) -> None:
        """Record finished items of a call. `definition` is a digest of their flow and of all the flows in it."""

    def take(self, frame: Frame, definition: str) -> FoldedItems | None:
        """The folded items of a call that has made no calls yet. It must then make none for them."""

    def replayer(self, frame: Frame) -> Replayer[Any]:
        """One for a call, which still works when this attempt is over."""

    def stop(self) -> None:
        """Add no more. From now on, any item may depend on something that only a replay would rebuild."""


@dataclass(slots=True)
class Traces:
    """What an item leaves in its run besides its records and its result."""

    place: int
    written: list[str] = field(default_factory=list)
    needs_replay: bool = False
    """It left something that its account would not have."""


TRACES: Setting[Traces | None] = Setting("stretto.traces", None)
"""Those of the enclosing item, if that may be folded."""


def require_replay(frame: Frame) -> None:
    """This call has changed the state of its run, so an item that it is part of must not be folded."""
    traces = TRACES.get(frame)
    if traces:
        traces.needs_replay = True


class WrittenTexts(TextSet):
    """What the models of a run wrote after seeing only redacted text."""

    @staticmethod
    def of(runtime: Runtime) -> WrittenTexts:
        """Those of an attempt so far."""
        texts: WrittenTexts | None = runtime.shared.get(WrittenTexts)
        if texts is None:
            texts = runtime.shared[WrittenTexts] = WrittenTexts()
        return texts

    def add_from(self, frame: Frame, text: str) -> None:
        """Add one that the model of this call wrote."""
        self.add(text)
        traces = TRACES.get(frame)
        if traces:
            traces.written.append(text)


class FoldedResults(Protocol):
    """The items that a call has passed over in this attempt."""

    flow: AnyFlow
    outputs: dict[int, Any]
    """By their places."""
    reached: int
    """How many places it has come to. A call that is cut short has no steps beyond those, as in a replay."""

    def result_at(self, place: int) -> Result[Any]:
        """The whole result of one. The first that is asked for takes a replay of them all."""


class FoldedSteps(Sequence[Result[Any]]):
    """The `steps` of a call with folded items, whose results are rebuilt only if somebody looks at one."""

    def __init__(self, made: Sequence[Result[Any]], folded: FoldedResults) -> None:
        """`made` has the results of the calls that were made: the other items in order, and then whatever followed."""
        self.folded = folded
        self._steps: list[Result[Any] | int] = []
        others = iter(made)
        passed = 0
        for place in sorted(place for place in folded.outputs if place < folded.reached):
            if place > passed:
                self._steps += islice(others, place - passed)
            self._steps.append(place)
            passed = place + 1
        self._steps += others

    def __len__(self) -> int:
        return len(self._steps)

    @overload
    def __getitem__(self, index: int) -> Result[Any]: ...
    @overload
    def __getitem__(self, index: slice) -> list[Result[Any]]: ...
    def __getitem__(self, index: int | slice) -> Result[Any] | list[Result[Any]]:
        if isinstance(index, slice):
            return [self._whole(step) for step in self._steps[index]]
        return self._whole(self._steps[index])

    def __repr__(self) -> str:
        return f"<{len(self):,} steps>"

    def _whole(self, step: Result[Any] | int) -> Result[Any]:
        return self.folded.result_at(step) if isinstance(step, int) else step

    def made(self) -> list[Result[Any]]:
        """Those that are not folded."""
        return [step for step in self._steps if not isinstance(step, int)]

    def bests_from_the_last(self) -> Iterator[Any]:
        """Each step's `best`, without a replay."""
        for step in reversed(self._steps):
            yield self.folded.outputs[step] if isinstance(step, int) else step.best
