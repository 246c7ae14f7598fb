"""What a node of a graph may see: its ancestors' results, found only when a callback asks for them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

from ..core import Result
from .node import Context


@dataclass
class Lineage:
    """The results of one run of a graph."""

    deps: Mapping[str, Collection[str]]
    results: dict[str, Result[Any]] = field(default_factory=dict)
    _below: dict[str, set[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.place = {id: place for place, id in enumerate(self.deps)}

    def above(self, id: str) -> Iterator[str]:
        """A node's ancestors, the nearest first."""
        seen, todo = set[str](), deque([id])
        while todo:
            for dep in self.deps[todo.popleft()]:
                if dep not in seen:
                    seen.add(dep)
                    todo.append(dep)
                    yield dep

    def descends(self, id: str, ancestor: str) -> bool:
        # Remembered, so that a long chain whose nodes all read one root does not walk up to it each time.
        if ancestor not in self.results:
            return False
        known = self._below.setdefault(ancestor, {ancestor})
        if found := ancestor in self.deps[id] or any(node in known for node in self.above(id)):
            known.add(id)
        return found


class _View(Mapping[str, Any]):
    """A mapping over a node's ancestors, in the order declared. Looking one up does not gather the others."""

    def __init__(
        self, lineage: Lineage, id: str, pick: Callable[[Result[Any]], Any], keep: Callable[[Result[Any]], Any] = bool
    ) -> None:
        self._lineage, self._id, self._pick, self._keep = lineage, id, pick, keep

    @cached_property
    def _all(self) -> dict[str, Any]:
        ids = sorted(self._lineage.above(self._id), key=self._lineage.place.__getitem__)
        return {id: self._pick(result) for id in ids if self._keep(result := self._lineage.results[id])}

    def __getitem__(self, id: str) -> Any:
        if "_all" in vars(self):
            return self._all[id]
        if self._lineage.descends(self._id, id) and self._keep(result := self._lineage.results[id]):
            return self._pick(result)
        raise KeyError(id)

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def __repr__(self) -> str:
        return repr(self._all)

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[str, Any]:
        return deepcopy(self._all, memo)


class NodeContext(Context):
    """Shows a node its ancestors only, since which other nodes have ended depends on timing."""

    def __init__(self, input: Any, previous: Any, lineage: Lineage, id: str) -> None:
        super().__init__(input, previous, _View(lineage, id, lambda result: result))
        self._view = partial(_View, lineage, id)

    @cached_property
    def outputs(self) -> Any:
        return self._view(attrgetter("output"), attrgetter("ok"))

    @cached_property
    def statuses(self) -> Any:
        return self._view(attrgetter("status"))

    @cached_property
    def errors(self) -> Any:
        return self._view(lambda result: str(result.error), attrgetter("error"))
