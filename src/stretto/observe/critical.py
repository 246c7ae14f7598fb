"""The critical path: the longest chain of work in which each piece ended before the next began."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence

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
    return _longest(children[None], children)


def _longest(spans: Sequence[Span], children: Mapping[str | None, Sequence[Span]]) -> tuple[float, list[Span]]:
    works = [_work(span, children) for span in spans]
    chain = _heaviest_chain(spans, [seconds for seconds, _ in works]) if len(spans) > 1 else range(len(spans))
    return sum(works[place][0] for place in chain), [span for place in chain for span in works[place][1]]


def _work(span: Span, children: Mapping[str | None, Sequence[Span]]) -> tuple[float, list[Span]]:
    if not (parts := children.get(span.id)):
        return 0.0 if span.kind == "question" else span.ended - span.started, [span]
    seconds, path = _longest(parts, children)
    if span.kind in _USER_CODE:
        seconds = span.ended - span.started - sum(p.ended - p.started for p in parts if p.kind == "question")
    return seconds, [span, *path]


def _heaviest_chain(spans: Sequence[Span], weights: Sequence[float]) -> list[int]:
    """Weighted interval scheduling, over spans in the order of their ends. Gives the places of those chosen."""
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
    return chain
