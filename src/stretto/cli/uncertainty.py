"""How sure a comparison of pass-or-fail scores is. Nothing here needs many cases to be valid."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

ALPHA = 0.05


def pass_rate(passed: int, cases: int) -> tuple[float, float]:
    """The exact (Clopper-Pearson) 95% interval of a pass rate."""

    def lower(hits: int) -> float:
        return _solve(lambda rate: _at_most(cases - hits, cases, 1 - rate), ALPHA / 2) if hits else 0.0

    return lower(passed), 1 - lower(cases - passed)


@dataclass(frozen=True)
class Difference:
    """One flow against the baseline, on the same cases. A win is a case that only this flow passed."""

    wins: int
    losses: int
    estimate: float
    interval: tuple[float, float]
    p: float
    verdict: str


def difference(baseline: Sequence[bool], other: Sequence[bool], comparisons: int = 1) -> Difference:
    """McNemar's exact test, with Bonett and Price's interval, both widened for the number of comparisons.

    The interval is approximate, so it is stretched to take in zero wherever the exact test cannot rule that out.
    """
    pairs = list(zip(baseline, other, strict=True))
    wins, losses, cases = pairs.count((False, True)), pairs.count((True, False)), len(pairs)
    p = min(1.0, 2 * comparisons * _at_most(min(wins, losses), wins + losses, 0.5))
    up, down = (wins + 1) / (cases + 2), (losses + 1) / (cases + 2)
    z = NormalDist().inv_cdf(1 - ALPHA / comparisons / 2)
    margin = z * math.sqrt((up + down - (up - down) ** 2) / (cases + 2))
    estimate, undecided = (wins - losses) / cases, p > ALPHA
    ends = [max(up - down - margin, -1.0), min(up - down + margin, 1.0), estimate, *[0.0] * undecided]
    verdict = "cannot tell" if undecided else "better" if wins > losses else "worse"
    return Difference(wins, losses, estimate, (min(ends), max(ends)), p, verdict)


def _at_most(hits: int, trials: int, rate: float) -> float:
    """The binomial distribution function, summed in logarithms so that many trials do not overflow."""
    whole, hit, miss = math.lgamma(trials + 1), math.log(rate), math.log1p(-rate)
    return math.fsum(
        math.exp(whole - math.lgamma(k + 1) - math.lgamma(trials - k + 1) + k * hit + (trials - k) * miss)
        for k in range(hits + 1)
    )


def _solve(rising: Callable[[float], float], value: float) -> float:
    low, high = 0.0, 1.0
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < value else (low, middle)
    return low
