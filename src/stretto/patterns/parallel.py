"""`Parallel`: several flows on one input, and the ways to combine what branches give."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import repeat
from typing import TYPE_CHECKING, Annotated, Any, Generic, TypeAlias, cast

from typing_extensions import TypeVar

from ..core import (
    INLINE,
    MAX_CONCURRENT,
    Call,
    Convert,
    Flow,
    FlowLike,
    FlowOf,
    In,
    Keyed,
    NonNegative,
    Out,
    Positive,
    Result,
    TooFewSucceeded,
    as_flow,
    as_text,
    gather,
    needs_no_trust,
    structure_of,
    tuning,
    warn,
)
from .node import Context, Node, as_nodes, named_nodes
from .options import SlotOut, require_at_most

T = TypeVar("T")
Merged = TypeVar("Merged", default=list[SlotOut], covariant=True)
Final = TypeVar("Final", default=Merged, covariant=True)


if TYPE_CHECKING:
    from ..core.functions import Returning

    Merge: TypeAlias = (
        Callable[[list[Result[T]]], Returning[Out]] | Flow[list[T], Out, Any] | Flow[dict[str, T], Out, Any]
    )
    """A function of the successful results, or a flow, which gets what the output would have been without it."""
else:
    Merge = FlowOf


@needs_no_trust
def concat_results(results: Iterable[Result[Any]], separator: str = "\n\n") -> str:
    """The outputs as one text, with JSON for those that are not text."""
    return separator.join(map(as_text, collect_outputs(results)))


@needs_no_trust
def collect_outputs(results: Iterable[Result[T]]) -> list[T]:
    """The outputs of those that completed."""
    return [result.output for result in results if result.ok]


@needs_no_trust
def pick_best_result(results: Iterable[Result[T]], score: Callable[[Result[T]], float]) -> Result[T]:
    """The completed result with the highest score, and the earliest of those that tie."""
    completed = [result for result in results if result.ok]
    if completed:
        return max(completed, key=score)
    raise TooFewSucceeded("there is no result to pick from", fix="Require at least one branch to succeed.")


@needs_no_trust
def aggregate_tokens(results: Iterable[Result[Any]]) -> int:
    """The tokens that these calls used, in and out together."""
    return sum(result.usage.total_tokens for result in results)


def require_completed(results: Sequence[Result[T]], needed: int, folded: int = 0) -> list[Result[T]]:
    """The results that completed, with a warning for each failure. Raises `TooFewSucceeded` below `needed`.

    `folded` is how many more calls completed, whose results are not at hand.
    """
    completed = [result for result in results if result.ok]
    failures = [result.error for result in results if result.error]
    if len(completed) + folded < needed:
        first = f"; the first failure was {failures[0].path}: {failures[0].message}" if failures else ""
        message = f"{len(completed) + folded} of {len(results) + folded} succeeded, and {needed} must{first}"
        raise TooFewSucceeded(message, fix="Resume to try the failed ones again, or ask for fewer.", causes=failures)
    for result in results:
        if result.error:
            warn(f"went on without {result.name}: {result.error.message}")
    return completed


def _as_merge(merge: Any) -> Any:
    return as_flow(merge) if isinstance(merge, Flow | str) else INLINE.function(merge)


AS_MERGE = Convert(_as_merge)
"""Makes a flow of a flow or its name. A function stays one, since it runs inline."""


async def merged(merge: Merge[Any, Any] | None, results: list[Result[Any]], default: Any) -> Result[Any]:
    """The pattern's result. If a function picks one of `results`, the output is that one's and rests on it alone."""
    output: Any
    if merge is None:
        output = default
    elif isinstance(merge, Flow):
        output = await merge(default)
    else:
        output = merge(results)
    if not isinstance(output, Result):
        return Result(output)
    is_of_a_call = bool(output.path)
    return Result(output.output, rests_on=[output]) if is_of_a_call else output


@dataclass(frozen=True, eq=False, repr=False)
class FanOut(Flow[In, Final, Result[Final]], Generic[In, SlotOut, Merged, Final]):
    """The options that `Parallel` and `Each` share."""

    _: KW_ONLY
    merge: Annotated[Merge[SlotOut, Merged], AS_MERGE] | None = None
    min_success: NonNegative | None = None
    """Without it, the first failure cancels the rest. With it, all finish, and failures are left out."""
    max_concurrent: Positive = tuning(MAX_CONCURRENT)


def _as_branches(given: Any) -> Any:
    return named_nodes(given) if isinstance(given, Mapping) else as_nodes(given)


@needs_no_trust
@dataclass(frozen=True, eq=False, repr=False)
class Parallel(FanOut[In, SlotOut, Merged, Final]):
    """Runs branches side by side. The output is the list of their outputs, or a mapping if the branches are one."""

    branches: Annotated[
        Sequence[Node[SlotOut] | FlowOf[In, SlotOut]] | Keyed[Final, Node | FlowLike], Convert(_as_branches)
    ]

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_most(self, "min_success", self.min_success, len(self._nodes), "the number of branches")
        structure_of(self)

    @property
    def _nodes(self) -> Collection[Node]:
        nodes: Any = self.branches
        return cast("Collection[Node]", nodes.values() if isinstance(nodes, Mapping) else nodes)

    def _named_nodes(self) -> Iterator[tuple[str | None, Node]]:
        """Each branch, with its name if it was given one."""
        names = self.branches if isinstance(self.branches, Mapping) else repeat(None)
        return zip(names, self._nodes, strict=False)

    @property
    def input_type(self) -> Any:
        declared = [node.input_type for node in self._nodes if node.input_type is not Any]
        return declared[0] if declared and all(kind == declared[0] for kind in declared) else Any

    async def execute(self, input: Any) -> Any:
        results = await self._run_branches(Context(input, input, {}))
        completed = require_completed(results, self.min_success or 0)
        outputs: Any = collect_outputs(completed)
        if isinstance(self.branches, Mapping):
            outputs = {name: result.output for name, result in zip(self.branches, results, strict=True) if result.ok}
        end = await merged(self.merge, completed, outputs)
        any_skipped = any(result.status == "skipped" for result in results)
        if any_skipped and not isinstance(self.merge, Flow):  # they were noted first, out of the order declared
            end.steps = results
        return end

    async def _run_branches(self, context: Context) -> list[Result[Any]]:
        """Every branch's result in the order declared, with those of the skipped ones."""
        skipped: dict[int, Result[Any]] = {}
        for place, (name, node) in enumerate(self._named_nodes()):
            if not node.wanted(context):
                skipped[place] = node.target.skip(name)
        calls = (
            Call(node.target, node.input_for(context), name)
            for place, (name, node) in enumerate(self._named_nodes())
            if place not in skipped
        )
        ran = iter(await gather(calls, max_concurrent=self.max_concurrent, fail_fast=self.min_success is None))
        return [skipped.get(place) or next(ran) for place in range(len(self._nodes))]
