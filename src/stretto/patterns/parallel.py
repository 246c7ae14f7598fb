"""`Parallel`: several flows on one input."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ..core import MAX_CONCURRENT, Call, Flow, FlowLike, In, Out, Result, as_flow, gather, tuning
from .merging import Merge, collect_outputs, merged, survivors
from .node import Context, Node, as_node, as_nodes


@dataclass(frozen=True, eq=False, repr=False)
class FanOut(Flow[In, Out]):
    """The options that `Parallel` and `Each` share."""

    _: KW_ONLY
    merge: Merge | None = None
    min_success: int | None = None
    """Without it, the first failure cancels the rest. With it, all finish, and failures are left out."""
    max_concurrent: int = tuning(MAX_CONCURRENT)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.merge, Flow):
            self._inline("merge")
        if isinstance(self.merge, str):
            self._set(merge=as_flow(self.merge))
        self._count("max_concurrent")
        self._count("min_success", 0)


@dataclass(frozen=True, eq=False, repr=False)
class Parallel(FanOut[In, Out]):
    """Runs branches side by side. The output is the list of their outputs, or a mapping if the branches are one."""

    branches: Sequence[Node | FlowLike] | Mapping[str, Node | FlowLike]

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.branches, Mapping):
            self._set(branches=dict(zip(self.branches, as_nodes([*self.branches.values()], self.name), strict=True)))
        else:
            self._set(branches=as_nodes(self.branches, self.name))
        self._count("min_success", 0, len(self.branches))
        self._settle()

    def _named(self) -> list[tuple[str | None, Node]]:
        if isinstance(self.branches, Mapping):
            return [(name, as_node(branch)) for name, branch in self.branches.items()]
        return [(None, as_node(branch)) for branch in self.branches]

    @property
    def input_type(self) -> Any:
        declared = [node.input_type for _, node in self._named() if node.input_type is not Any]
        return declared[0] if declared and all(kind == declared[0] for kind in declared) else Any

    async def execute(self, input: Any) -> Any:
        context, branches = Context(input, input, {}), self._named()
        skipped = [None if node.wanted(context) else node.target.skip(name) for name, node in branches]
        wanted = (branch for branch, skip in zip(branches, skipped, strict=True) if not skip)
        calls = (Call(node.target, node.input_for(context), name) for name, node in wanted)
        ran = iter(await gather(calls, max_concurrent=self.max_concurrent, fail_fast=self.min_success is None))
        results = [skip or next(ran) for skip in skipped]
        completed = survivors(results, self.min_success or 0)
        outputs: Any = collect_outputs(completed)
        if isinstance(self.branches, Mapping):
            outputs = {name: result.output for name, result in zip(self.branches, results, strict=True) if result.ok}
        output = await merged(self.merge, completed, outputs)
        # Skipped branches were noted first, and the steps are to be in the order declared.
        return Result(output, steps=results) if any(skipped) and not isinstance(self.merge, Flow) else output
