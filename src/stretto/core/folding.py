"""The side of a large fan-out that folds its finished items, and passes over those that are folded already."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from .concurrency import Call, Group, gather
from .flow import AnyFlow
from .folds import TRACES, FoldedItem, FoldedItems, Folds, Replayer, Traces, WrittenTexts
from .frame import Frame, here
from .model import CompositeModel
from .result import Result
from .settings import MODEL
from .structure import structure_of
from .turns import TURN
from .values import Json, codec, digest

ITEMS_IN_A_FOLD = 256
"""They are folded so many at a time, so a fan-out with no more than that is always replayed."""


def folding_of(flow: AnyFlow, inputs: Sequence[Any]) -> Folding | None:
    """The group in which this call is to map a flow over its inputs, if that many such items can be folded here."""
    frame = here()
    folds = frame.runtime.folds
    if folds is None or len(inputs) <= ITEMS_IN_A_FOLD:
        return None
    # The user's code may count on running again, as when it adds to a list of its caller's.
    replays_users_code = structure_of(flow).has_inline_code or isinstance(MODEL.get(frame), CompositeModel)
    is_inside_an_item = TRACES.get(frame) is not None
    # A step's own record answers for it, and a session's turn reads all its steps when it ends.
    if replays_users_code or is_inside_an_item or frame.in_step or TURN.get(frame):
        return None
    return Folding(frame, folds, flow, inputs)


class Folding(Group):
    """The group in which to make `calls()`."""

    def __init__(self, frame: Frame, folds: Folds, flow: AnyFlow, inputs: Sequence[Any]) -> None:
        super().__init__()
        structure = structure_of(flow)
        self._folds = folds
        self._definition = digest([structure.outline, structure.data_digests])
        self._codec = codec(flow.final_type)
        self._to_fold: list[FoldedItem] = []
        self._latest: dict[tuple[bool, bool | None], FoldedItem] = {}
        self._items = _Items(flow, inputs)
        folded = folds.take(frame, self._definition)
        if folded:
            self._take_over(frame, folded)

    def _take_over(self, frame: Frame, folded: FoldedItems) -> None:
        for place, output in folded.outputs.items():
            folded.outputs[place] = self._codec.load(output)
        written = WrittenTexts.of(frame.runtime)
        for text in folded.written:
            written.add(text)
        self._items.outputs = folded.outputs
        self._items.replayer = self._folds.replayer(frame)
        frame.folded = self._items

    @property
    def folded(self) -> int:
        """How many items earlier attempts have folded."""
        return len(self._items.outputs)

    def calls(self) -> Iterator[Call]:
        """Those for the other items."""
        items = self._items
        for place in range(len(items.inputs)):
            items.reached = place + 1
            if place not in items.outputs:
                yield items.call_at(place)

    def outputs_with(self, results: Sequence[Result[Any]]) -> list[Any]:
        """The outputs of all the items that completed, in order, given the results of `calls()`."""
        outputs = []
        called = iter(results)
        for place in range(len(self._items.inputs)):
            if place in self._items.outputs:
                outputs.append(self._items.outputs[place])
            elif (result := next(called)).ok:
                outputs.append(result.output)
        return outputs

    def start(self, flow: AnyFlow, input: Any, name: str | None = None, tag: object = None) -> int:
        number = super().start(flow, input, name, tag)
        item = self._frame.children[-1]
        assert isinstance(item, Frame) and isinstance(tag, int)
        TRACES.set(Traces(tag), item)
        return number

    def note_end(self, frame: Frame) -> None:
        super().note_end(frame)
        item = self._account_of(frame)
        if item is None:
            return
        # The latest item of each kind is never folded. So on resume the fan-out still ends at its own place among the
        # run's outcomes, has the same last effect, and is verified if any item was.
        assert frame.result
        kind = (bool(frame.last_effect), frame.result.verified)
        if kind in self._latest:
            self._to_fold.append(self._latest[kind])
        self._latest[kind] = item
        if len(self._to_fold) == ITEMS_IN_A_FOLD:
            self._folds.add(self._frame, self._definition, self._to_fold)
            self._to_fold = []

    def _account_of(self, frame: Frame) -> FoldedItem | None:
        """That of an item which has ended, if it would tell all that the run can see of the item."""
        result = frame.result
        traces = TRACES.get(frame)
        assert result and traces
        if frame.replayed or not result.ok or result.warnings or result.verified is False or traces.needs_replay:
            return None
        try:
            output: Json = self._codec.dump_exactly(result.best)
        except Exception:  # it runs the validators and serializers of the user's types
            return None
        return FoldedItem(frame.key, traces.place, output, traces.written)


class _Items:
    """As `FoldedResults`. A result keeps this, and so none of the group and its frames."""

    replayer: Replayer[Any]

    def __init__(self, flow: AnyFlow, inputs: Sequence[Any]) -> None:
        self.flow = flow
        self.inputs = inputs
        self.outputs: dict[int, Any] = {}
        self.reached = 0

    def call_at(self, place: int) -> Call:
        return Call(self.flow, self.inputs[place], tag=place)

    def result_at(self, place: int) -> Result[Any]:
        return self._results[place]

    @cached_property
    def _results(self) -> dict[int, Result[Any]]:
        places = sorted(self.outputs)
        replayed = self.replayer(lambda: gather(map(self.call_at, places)))
        for place, result in zip(places, replayed, strict=True):
            result.best = self.outputs[place]  # the very object that the fan-out gave, as on the first run
        return dict(zip(places, replayed, strict=True))
