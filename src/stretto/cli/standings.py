"""What a comparison found, as a table with a plain verdict, and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from statistics import median

from ..core.usage import Usage
from ..core.values import Json
from .bulk import Outcome
from .output import count, dollars, one_line, seconds, table
from .uncertainty import Difference, difference, pass_rate


@dataclass(frozen=True)
class Trial:
    """One flow on one case. `passed` is `None` if something other than the flow kept it from being scored."""

    outcome: Outcome
    passed: bool | None
    problem: str = ""


@dataclass(frozen=True)
class Score:
    flow: str
    cases: int
    passed: int
    failed_runs: int
    interval: tuple[float, float]
    usd_per_case: float | None
    tokens_per_case: float
    calls_per_case: float
    median_seconds: float
    against_baseline: Difference | None


class Standings:
    """Only cases that were scored for every flow count, so that all are measured on the same ones."""

    def __init__(self, flows: Sequence[str], cases: Sequence[Sequence[Trial]]) -> None:
        self._flows, self._cases = flows, cases
        scored = [trials for trials in cases if all(trial.passed is not None for trial in trials)]
        self.left_out = len(cases) - len(scored)
        columns = list(zip(*scored, strict=True))
        self.scores = [self._score(flow, trials, columns[0]) for flow, trials in zip(flows, columns, strict=False)]

    def _score(self, flow: str, trials: Sequence[Trial], baseline: Sequence[Trial]) -> Score:
        before, passes = ([bool(trial.passed) for trial in column] for column in (baseline, trials))
        cases, usage = len(trials), Usage.sum(trial.outcome.usage for trial in trials)
        durations = [trial.outcome.duration for trial in trials]
        return Score(
            flow,
            cases,
            passed=sum(passes),
            failed_runs=sum(trial.outcome.status == "failed" for trial in trials),
            interval=pass_rate(sum(passes), cases),
            usd_per_case=usage.usd and usage.usd / cases,
            tokens_per_case=usage.total_tokens / cases,
            calls_per_case=usage.calls / cases,
            median_seconds=median(durations),
            against_baseline=None if trials is baseline else difference(before, passes, len(self._flows) - 1),
        )

    def to_json(self) -> Json:
        return [asdict(score) for score in self.scores]

    def problems(self) -> Iterator[str]:
        for place, flow in enumerate(self._flows):
            if found := [trials[place].problem for trials in self._cases if trials[place].problem]:
                yield f"{flow} has no answer or no score on {count(len(found), 'case')}: {one_line(found[0], 300)}"

    def __str__(self) -> str:
        heading = "FLOW", "PASSED", "RATE", "95% INTERVAL", "COST/CASE", "TOKENS/CASE", "CALLS/CASE", "MEDIAN TIME"
        lines = [table([heading, *map(_row, self.scores)], right=range(1, len(heading)))]
        lines += [_verdict(s, self.scores[0], s.against_baseline) for s in self.scores if s.against_baseline]
        return "\n\n".join(lines)


def _row(score: Score) -> tuple[str, ...]:
    low, high = score.interval
    quality = f"{score.passed:,}/{score.cases:,}", f"{score.passed / score.cases:.0%}", f"{low:.0%} to {high:.0%}"
    cost = dollars(score.usd_per_case), f"{score.tokens_per_case:,.0f}", f"{score.calls_per_case:.1f}"
    return one_line(score.flow, 200), *quality, *cost, seconds(score.median_seconds)


def _verdict(score: Score, baseline: Score, found: Difference) -> str:
    said = f"{score.flow} is {found.verdict} than {baseline.flow}"
    if found.verdict == "cannot tell":
        said = f"These cases cannot tell {score.flow} from {baseline.flow}"
    if baseline.tokens_per_case:
        said += f"; it uses {score.tokens_per_case / baseline.tokens_per_case:.1f} times the tokens"
    low, high = (f"{100 * end:+.0f}" for end in found.interval)
    figures = f"{100 * found.estimate:+.0f} points ({low} to {high}); it won {found.wins:,} and lost {found.losses:,}"
    return f"{said}.\n  {figures}, p = {found.p:.2g}"
