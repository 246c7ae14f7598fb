"""`stretto compare`."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from .. import definitions
from ..agents.agent import Agent
from ..core.errors import ModelUnavailable, RunError
from ..core.flow import AnyFlow
from ..core.values import Json, digest, plain
from ..journal.running import new_run_id
from . import options as o
from .bulk import Bulk, Job, Outcome, opened
from .errors import DONE, FAILED, UsageError
from .flows import load_flow, origin
from .loop import MainLoop
from .output import count, one_line, out, out_json, say, spending
from .progress import bar
from .rows import Row, Source
from .scoring import CRITERIA, Judging, Match, matches
from .standings import Standings, Trial

EXPECTED = "expected"


@dataclass(frozen=True)
class Case:
    number: int
    row: Row
    expected: Json
    inputs: Sequence[Any]
    """One for each flow."""


def compare(
    targets: Annotated[list[str], typer.Argument(metavar="FILE[:NAME]", help="The flows. The first is the baseline.")],
    file: Annotated[Path, typer.Option("--cases", metavar="FILE", help="A CSV or JSON Lines file, or a folder.")],
    expected: Annotated[str, typer.Option(metavar="COLUMN", help="The column with the right answers.")] = EXPECTED,
    match: Annotated[Match, typer.Option(help="How an output must match the expected answer.")] = "exact",
    judge: Annotated[str | None, typer.Option(metavar="MODEL|FILE[:NAME]", help="Score with this judge.")] = None,
    criteria: Annotated[str, typer.Option(metavar="TEXT", help="What the judge is to look for.")] = CRITERIA,
    columns: o.Columns = None,
    delimiter: o.Delimiter = None,
    models: Annotated[
        list[str] | None, typer.Option("--model", "-m", metavar="MODEL", help="Repeat it to compare models too.")
    ] = None,
    max_usd: o.MaxUsd = None,
    max_tokens: o.MaxTokens = None,
    max_calls: o.MaxCalls = None,
    concurrency: o.Concurrency = 8,
    run_id: o.NewRunId = None,
    store: Annotated[Path, typer.Option(metavar="FILE", help="Where its runs are kept.")] = Path(".stretto/compare.db"),
    quiet: o.Quiet = False,
    as_json: o.AsJson = False,
) -> None:
    """Run several flows on the same cases, and show quality, with its uncertainty, beside cost and time."""
    if criteria != CRITERIA and not judge:
        raise UsageError("--criteria is for a judge, and there is none", fix="Add --judge MODEL.")
    jobs, judging = _jobs(targets, models or [None]), _judge(judge, criteria, models) if judge else None
    cases = _cases(Source(file, delimiter), jobs, columns or (), expected, judged=bool(judge))
    run_id, limits, trials = run_id or new_run_id(), (max_usd, max_tokens, max_calls), list[list[Trial]]()

    async def work() -> Bulk:
        async with opened(o.writable(store), f"comparison {run_id}", limits, concurrency) as bulk:
            loop.on_signal(bulk.interrupt)
            with bar(len(cases), "case", quiet=quiet) as advance:

                async def do(case: Case) -> list[Trial]:
                    found = await _trials(bulk, list(jobs.values()), case, judging or match)
                    advance("")
                    return found

                await bulk.each(cases, do, lambda _, found: trials.append(found))
        return bulk

    say(f"Comparison {run_id}: {count(len(jobs), 'flow')} on {count(len(cases), 'case')}")
    if not columns and (whole := next((i for i in cases[0].inputs if isinstance(i, dict)), None)):
        say(f"The input is these columns: {one_line(', '.join(whole), 200)}. --column chooses others.")
    loop = MainLoop()
    bulk = loop.run(work())
    standings = Standings(list(jobs), trials)
    if as_json:
        listed = [_case_json(case, found) for case, found in zip(cases, trials, strict=True)]
        usage, error = bulk.account.usage.to_json(), bulk.cause and bulk.cause.to_json()
        out_json({"run_id": run_id, "flows": standings.to_json(), "cases": listed, "usage": usage, "error": error})
    elif standings.scores:
        out(str(standings))
    for problem in standings.problems():
        say(problem, "yellow")
    say(f"The comparison has used: {spending(bulk.account.usage)}. Its runs are in {store}")
    if standings.left_out:
        again = shlex.join(["--run-id", run_id])
        say(f"Left out for every flow: {count(standings.left_out, 'case')}. To finish, run it again with {again}")
    raise typer.Exit(bulk.stopped(loop.interrupted) or (FAILED if standings.left_out else DONE))


async def _trials(bulk: Bulk, jobs: Sequence[Job], case: Case, scorer: Job | Match) -> list[Trial]:
    """The flows take turns at going first, so that none always meets the cold connection or cache."""
    order = sorted(range(len(jobs)), key=lambda place: (place - case.number) % len(jobs))
    found = {place: await _trial(bulk, jobs[place], case.inputs[place], case, scorer) for place in order}
    return [found[place] for place in sorted(found)]


async def _trial(bulk: Bulk, job: Job, input: Any, case: Case, scorer: Job | Match) -> Trial:
    outcome = await bulk.outcome(job, input)
    if outcome.status != "completed":
        at_fault = outcome.status == "failed" and not isinstance(outcome.error, ModelUnavailable | RunError)
        return Trial(outcome, False if at_fault else None, _problem(outcome))
    if not isinstance(scorer, Job):
        return Trial(outcome, matches(outcome.output, case.expected, scorer))
    known = {} if case.expected is None else {"expected": case.expected}
    judged = await bulk.outcome(scorer, {"task": input, **known, "answer": outcome.output})
    return Trial(outcome, judged.output, _problem(judged, "judge: "))


def _problem(outcome: Outcome, source: str = "") -> str:
    """What stopped the whole comparison is told once, at its end."""
    return f"{source}{outcome.error or outcome.status}" if outcome.status in ("failed", "paused") else ""


def _case_json(case: Case, trials: Sequence[Trial]) -> Json:
    results = [{"passed": trial.passed, **trial.outcome.to_json()} for trial in trials]
    return {"row": case.row.cells, "expected": case.expected, "results": results}


def _jobs(targets: Sequence[str], models: Sequence[str | None]) -> dict[str, Job]:
    jobs = {}
    for target in targets:
        flow = load_flow(target)
        for model in models:
            label = f"{target} on {model}" if len(models) > 1 else target
            if label in jobs:
                raise UsageError(f"{label} is named twice", fix="Name each flow and model once.")
            jobs[label] = _job(label, flow, model, origin(target))
    return jobs


def _judge(judge: str, criteria: str, models: Sequence[str] | None) -> Job:
    if definitions.split_target(judge)[0]:
        return _job("judge", Judging(load_flow(judge), criteria), models[0] if models else None, {})
    return _job("judge", Judging(Agent("judge"), criteria), judge, {})


def _job(label: str, flow: AnyFlow, model: str | None, metadata: dict[str, Json]) -> Job:
    """Its version is part of its name, so that a comparison that is continued never mixes two."""
    job = Job(label, flow, model, {**metadata, "label": label})
    return replace(job, name=f"{label} {job.version}")


def _cases(source: Source, jobs: dict[str, Job], columns: Sequence[str], expected: str, *, judged: bool) -> list[Case]:
    """The cases. One that comes again is no new evidence, so it counts once."""
    cases: dict[str, Case] = {}
    for row in source:
        column = row.column(expected) if judged and expected == EXPECTED else row.require(expected)
        answer = row.cells[column] if column and row.cells[column] != "" else None
        if answer is None and not judged:
            raise UsageError("this case has no expected answer", path=row.place, fix="Give it one, or use --judge.")
        if not row.file and row.cells.keys() <= {column}:
            raise UsageError("this case has no input", path=row.place, fix='Add a column "input".')
        case = Case(len(cases), row, answer, [row.input_for(job.flow, columns, [column]) for job in jobs.values()])
        if (first := cases.setdefault(digest(plain(case.inputs)), case)).expected != answer:
            message = f"this input is at {first.row.place} too, with another expected answer"
            raise UsageError(message, path=row.place, fix="Keep one of the two.")
    if not cases:
        raise UsageError(f"{source.path} has no cases", fix="A CSV file needs its column names, and then the rows.")
    return list(cases.values())
