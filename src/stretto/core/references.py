"""A name in a flow's slot, which stands for a member of a `Team`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn
from weakref import WeakSet

from .errors import DefinitionError
from .flow import AnyFlow, Flow

_resolved: WeakSet[AnyFlow] = WeakSet()


@dataclass(frozen=True, eq=False, repr=False)
class Reference(Flow[Any, Any]):
    """Holds a member's place until a `Team` puts the member there."""

    def refuse(self) -> NoReturn:
        fix = "Pass the flow itself, or put both in a Team and run it from there."
        raise DefinitionError(f'"{self.name:.60}" is a name, not a flow', fix=fix)

    async def execute(self, input: Any) -> Any:
        self.refuse()


def refuse_unresolved(flow: AnyFlow) -> None:
    """Raise `DefinitionError` if a name still stands for a flow anywhere in a definition."""
    if isinstance(flow, Reference):
        flow.refuse()
    if flow not in _resolved:
        for child in flow.children:
            refuse_unresolved(child)
        _resolved.add(flow)
