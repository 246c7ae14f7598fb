"""`Each`: a flow for every item of a list."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from ..core import (
    AnyFlow,
    BadInput,
    Call,
    CallCount,
    Convert,
    Flow,
    FlowOf,
    In,
    as_flow,
    folding_of,
    gather,
    needs_no_trust,
)
from .options import SlotOut
from .parallel import FanOut, Final, Merged, collect_outputs, merged, require_completed


def _as_flow_or_flows(given: Any) -> Any:
    return tuple(map(as_flow, given)) if isinstance(given, list | tuple) else as_flow(given)


@needs_no_trust
@dataclass(frozen=True, eq=False, repr=False)
class Each(FanOut[Sequence[In], SlotOut, Merged, Final]):
    """Maps a flow over a list, and gives the outputs in the list's order. Several flows are paired with the items."""

    flow: Annotated[FlowOf[In, SlotOut] | Sequence[FlowOf[Any, SlotOut]], Convert(_as_flow_or_flows)]

    def max_calls(self, count: CallCount) -> float:
        if not isinstance(self.flow, Sequence):
            return math.inf  # it depends on the length of the input
        return sum(map(count, self.children))

    @property
    def input_type(self) -> Any:
        item = Any if isinstance(self.flow, Sequence) else as_flow(self.flow).input_type
        return list[item]  # type: ignore[valid-type]

    def _flows(self, count: int) -> list[AnyFlow]:
        if not isinstance(self.flow, Sequence):
            return [as_flow(self.flow)] * count
        if len(self.flow) != count:
            raise BadInput(f"got {count} inputs for {len(self.flow)} flows", fix="Pass one input for each flow.")
        return list(map(as_flow, self.flow))

    def _calls(self, items: Sequence[Any]) -> Iterator[Call]:
        pairs = enumerate(zip(self._flows(len(items)), items, strict=True))
        return (Call(flow, item, tag=index) for index, (flow, item) in pairs)

    async def execute(self, input: Any) -> Any:
        if not isinstance(input, list | tuple):
            fix = "Pass a list, or give the agent before it a list as its `output`."
            raise BadInput(f"it maps over a list, and got {type(input).__name__}", fix=fix)
        needs_only_outputs = self.merge is None or isinstance(self.merge, Flow)
        folding = folding_of(self.flow, input) if needs_only_outputs and isinstance(self.flow, Flow) else None
        calls = self._calls(input) if folding is None else folding.calls()
        fail_fast = self.min_success is None
        results = await gather(calls, max_concurrent=self.max_concurrent, fail_fast=fail_fast, group=folding)
        folded = 0 if folding is None else folding.folded
        completed = require_completed(results, self.min_success or 0, folded)
        outputs = collect_outputs(completed) if folding is None else folding.outputs_with(results)
        return await merged(self.merge, completed, outputs)
