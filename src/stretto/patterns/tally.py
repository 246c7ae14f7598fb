"""Counting ballots, and knowing when more of them would change nothing."""

from __future__ import annotations

import heapq
import json
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import accumulate
from typing import Any

from ..core import Result, as_text, plain


@dataclass
class Pile:
    """The ballots that gave one answer."""

    answer: Any
    weight: Fraction = Fraction(0)
    ballots: list[Result[Any]] = field(default_factory=list)


class Tally:
    """Weights are exact, so that 0.1 and 0.2 tie with 0.3."""

    def __init__(self, weights: Sequence[float], quorum: int | None, confidence: float | None, exact: bool) -> None:
        self._weights = [Fraction(str(weight)) for weight in weights]
        self._sums = [Fraction(0), *accumulate(self._weights)]
        self._quorum, self._confidence, self._exact = quorum, confidence, exact
        self.piles: dict[str, Pile] = {}
        self.asked = self.counted = 0

    def add(self, answer: Any, ballot: Result[Any]) -> None:
        """Count the next ballot. One whose answer is `None` or blank is spoilt."""
        data = plain(answer)
        if key := self._key(data):
            pile = self.piles.setdefault(key, Pile(as_text(data) if isinstance(data, list | dict) else data))
            pile.weight += self._weights[self.asked]
            pile.ballots.append(ballot)
            self.counted += 1
        self.asked += 1

    def _key(self, data: Any) -> str:
        if isinstance(data, str):
            return data if self._exact else " ".join(data.split()).rstrip(".!").casefold()
        whole = int(data) if isinstance(data, float) and data.is_integer() else data
        return "" if data is None else json.dumps(whole, sort_keys=True)

    def quorum(self, more: int = 0) -> int:
        return self._quorum or max((self.asked + more) // 2 + 1, min(2, len(self._weights)))

    def leaders(self) -> list[Pile]:
        most = max(pile.weight for pile in self.piles.values())
        return [pile for pile in self.piles.values() if pile.weight == most]

    def needed(self) -> int:
        """The fewest further ballots that could settle the vote, or all that are left. With 0, it is over."""
        top = heapq.nlargest(2, self.piles.values(), key=lambda pile: pile.weight)
        first, second, *_ = *top, Pile(None), Pile(None)

        def settled(more: int) -> bool:
            reach = self._sums[self.asked + more]
            lead = first.weight + reach - self._sums[self.asked] - second.weight
            if self.counted + more < self.quorum(more) or lead <= 0:
                return False
            sure = self._confidence and _chance(len(first.ballots) + more, len(second.ballots)) >= self._confidence
            return bool(sure) or lead > self._sums[-1] - reach

        return bisect_left(range(len(self._weights) - self.asked), True, key=settled)


def _chance(first: int, second: int) -> float:
    """The chance that the answer with `first` ballots is truly more popular than that with `second`.

    From a uniform prior, its share of the two follows Beta(first + 1, second + 1); this is the mass above a half.
    """
    trials = first + second + 1
    binomials = accumulate(range(second), lambda ways, k: ways * (trials - k) // (k + 1), initial=1)
    return 1 - sum(binomials) / (1 << trials)
