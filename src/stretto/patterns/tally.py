"""Counting ballots, and knowing when more of them would change nothing."""

from __future__ import annotations

import heapq
import json
import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import accumulate
from math import ceil, comb
from typing import Any

from ..agents.output import without_thinking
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
        self._heaviest = max(self._weights)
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
            return data if self._exact else _bare(data)
        whole = int(data) if isinstance(data, float) and data.is_integer() else data
        return "" if data is None else json.dumps(whole, sort_keys=True)

    def quorum(self, more: int = 0) -> int:
        return self._quorum or max((self.asked + more) // 2 + 1, min(2, len(self._weights)))

    def leaders(self) -> list[Pile]:
        most = max(pile.weight for pile in self.piles.values())
        return [pile for pile in self.piles.values() if pile.weight == most]

    def needed(self) -> int:
        """The fewest further ballots that could settle the vote, or all that are left. With 0, it is over."""
        first, second, *_ = *heapq.nlargest(2, (pile.weight for pile in self.piles.values())), 0, 0

        def settled(more: int) -> bool:
            reach = self._sums[self.asked + more]
            ahead, left = first + reach - self._sums[self.asked], self._sums[-1] - reach
            if self.counted + more < self.quorum(more) or ahead <= second:
                return False
            if ahead > second + left or not self._confidence:
                return ahead > second + left
            # Counted in ballots of the greatest weight, and rounded against the leader.
            unit = self._heaviest
            return _chance(ahead // unit, ceil(second / unit), ceil(left / unit)) >= self._confidence

        return bisect_left(range(len(self._weights) - self.asked), True, key=settled)


def _bare(answer: str) -> str:
    """An answer without what differs between two ways of writing it."""
    text = " ".join(without_thinking(answer).split()).rstrip(".!").casefold()
    return wrapped[2].rstrip(".!") if (wrapped := re.fullmatch(r'(\*\*?|`|")(.+)\1', text)) else text


def _chance(first: int, second: int, left: int) -> float:
    """The chance that the leader is still ahead at the end, even if all ballots `left` go to it or the runner-up.

    From a uniform prior on its share of the two, the number of those that it gets is beta-binomial.
    """
    too_few = range(min((left + second - first) // 2, left) + 1)
    ways = sum(comb(first + gets, first) * comb(second + left - gets, second) for gets in too_few)
    return 1 - ways / comb(first + second + left + 1, left)
