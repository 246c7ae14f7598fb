"""The critical path: the longest chain of work in which each piece ended before the next began."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

from .spans import Span

CANCELLING = 0.05
"""Seconds that a cancelled span gives away, because the loser of a race ends just after the winner."""
_USER_CODE = ("Step", "FunctionTool")


def critical_path(spans: Sequence[Span]) -> tuple[float, list[Span]]:
    """Its length in seconds, and the spans on it. Waiting for a person, a turn or a resume is not work."""
    ids = {span.id for span in spans}
    children: defaultdict[str | None, list[Span]] = defaultdict(list)
    for span in sorted(spans, key=lambda span: span.ended):
        children[span.parent if span.parent in ids and not span.attempt else None].append(span)
    chains: dict[str | None, list[Span]] = {}

    def work(span: Span) -> float:
        if span.kind == "question":
            return 0.0
        if not (parts := children.get(span.id)):
            return span.ended - span.started
        below, chains[span.id] = _heaviest_chain(parts, [work(part) for part in parts])
        if span.kind in _USER_CODE:
            return span.ended - span.started - sum(p.ended - p.started for p in parts if p.kind == "question")
        return below

    seconds, path = _heaviest_chain(children[None], [work(root) for root in children[None]])
    for span in path:
        path.extend(chains.get(span.id, ()))
    return seconds, path


def _heaviest_chain(spans: Sequence[Span], weights: Sequence[float]) -> tuple[float, list[Span]]:
    """Weighted interval scheduling, over spans in the order of their ends."""
    if len(spans) == 1:
        return weights[0], [*spans]
    ends = [span.ended for span in spans]
    before = [bisect_right(ends, span.started, hi=place) for place, span in enumerate(spans)]
    best, taken = [0.0], []
    for span, weight, earlier in zip(spans, weights, before, strict=True):
        total = best[earlier] + weight - (CANCELLING if span.status == "cancelled" else 0)
        taken.append(total >= best[-1])
        best.append(max(total, best[-1]))
    chain, place = [], len(spans) - 1
    while place >= 0:
        if taken[place]:
            chain.append(place)
        place = (before[place] if taken[place] else place) - 1
    return sum(weights[place] for place in chain), [spans[place] for place in chain]
