"""The one way that a command runs a flow: with progress, questions, a closing line and an exit status."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from .. import observe
from ..core.errors import (
    AnswerRefused,
    BadInput,
    BudgetExceeded,
    DefinitionError,
    Expired,
    Rejected,
    RunCancelled,
    StrettoError,
)
from ..core.flow import AnyFlow, Options
from ..core.folds import FoldedSteps
from ..core.questions import Answer, Handler, Question
from ..core.result import Result
from ..core.values import Json
from ..definitions.stored import standing_answer, with_its_model
from ..journal.handle import Handle
from ..journal.info import RunInfo
from ..journal.running import checked_run_id
from ..observe.results import result_json
from .conclusions import Conclusion, conclusion_of
from .editor import Draft
from .errors import error_json, explain
from .flows import interactive, title_of
from .loop import Exited, MainLoop
from .output import command, out_json, say, seconds, spending
from .places import Place
from .progress import Progress, progress
from .questions import Terminal, how_to_answer, user


def tell(result: Result[Any], error: StrettoError | None, conclusion: Conclusion, *, as_json: bool) -> None:
    """Print a run's answer, or its error."""
    if as_json:
        out_json(result_json(result, error and error_json(error)))
    elif result.ok:
        conclusion.print_answer(result)
    if error and result.status != "cancelled":
        explain(error)


def tracing(file: Path | None, content: bool) -> AbstractContextManager[object]:
    """Return a context in which runs append their spans to `file`, if one is given."""
    return observe.trace_to(file.resolve(), content=content) if file else nullcontext()


def drive(
    flow: AnyFlow,
    input: Any = ...,
    *,
    place: Place,
    target: str | None = None,
    run_id: str | None = None,
    as_json: bool = False,
    quiet: bool = False,
    headless: bool = False,
    **options: Unpack[Options],
) -> int:
    """Run or continue a flow, which was loaded from `target`, and return the exit status.

    What keeps the run from starting is raised.
    """
    run_id = checked_run_id(run_id)
    asks = interactive() and not headless
    began = time.monotonic()
    start = partial(place.start, flow, input, run_id)
    watch = partial(
        progress, run_id, title_of(flow, target), place, quiet=quiet, may_redo=options.get("allow_changes", False)
    )
    loop = MainLoop()
    error = None
    try:
        with with_its_model(options.get("metadata") or {}):
            result = loop.run(_attempts(start, watch, options, loop, asks=asks))
    except StrettoError as raised:
        result = _result_behind(raised, place, run_id)
        error = raised

    conclusion = conclusion_of(options.get("metadata") or {})
    tell(result, error, conclusion, as_json=as_json)
    went_well = result.ok and result.verified is not False
    if not (quiet and went_well):
        say(f"{_ending(result)} {seconds(time.monotonic() - began)}: {spending(result.usage)}. Run {run_id}")
    if result.pending:
        say(how_to_answer(result.pending, run_id, place))
    elif _worth_resuming(result, error):
        _offer_resume(result, error, place, run_id)
    return loop.interrupted if result.status == "cancelled" else conclusion.finish(result, error)


def _result_behind(error: StrettoError, place: Place, run_id: str) -> Result[Any]:
    """Return what the run had come to. If it never began, the error is raised again."""
    so_far: Result[Any] | None = getattr(error, "result", None)
    if so_far is not None:
        return so_far
    info = place.store(run_id).info(run_id) if isinstance(error, RunCancelled | Exited) else None
    if info is None:
        raise error
    result = Result[Any]()
    result.run_id = run_id
    result.usage = info.usage
    result.status = "cancelled" if isinstance(error, RunCancelled) else "failed"
    return result


def _offer_resume(result: Result[Any], error: StrettoError | None, place: Place, run_id: str) -> None:
    options = []
    if isinstance(error, BudgetExceeded) and not error.scope:  # the run's own budget, which a flag can raise
        options = _doubled_budget(place.store(run_id).info(run_id))
    say("To continue, once that is mended:" if result.status == "failed" and not options else "To continue:")
    say(f"  {command('resume', run_id, *options, place=place)}")


async def _attempts(
    start: Callable[[Options], Handle[Any]],
    watch: Callable[[], Progress],
    options: Options,
    loop: MainLoop,
    *,
    asks: bool,
) -> Result[Any]:
    """Make one attempt, and another whenever an answer typed on the terminal did not fit."""
    drafts: dict[str, Draft] = {}
    while True:
        display = watch()
        terminal = Terminal(display.hidden, drafts) if asks else None
        options["on_question"] = _handler(options.get("metadata") or {}, terminal)
        handle = start(options)
        loop.on_signal(handle.cancel)
        try:
            with display.shown():
                await _follow(handle, display)
            result: Result[Any] = await handle.result()
            return result
        except AnswerRefused as error:
            if not asks or getattr(error, "result", None) is None:
                raise
            explain(error)
            options["answers"] = None


def _handler(metadata: Mapping[str, Json], terminal: Terminal | None) -> Handler | None:
    """Return what answers the run's questions while it goes on: an --allow of a resume, and then the person."""

    async def answer(question: Question) -> Answer | None:
        standing = standing_answer(metadata, question, user())
        if standing or not terminal:
            return standing
        return await terminal.ask(question)

    return answer if terminal or "allow_later" in metadata else None


async def _follow(handle: Handle[Any], display: Progress) -> None:
    async def redraw() -> None:
        while True:
            await asyncio.sleep(0.1)
            display.refresh()

    redrawing = asyncio.create_task(redraw())
    try:
        async for event in handle:
            if event.seq == 1:
                display.begin()
            display.add(event)
    finally:
        redrawing.cancel()


def _ending(result: Result[Any]) -> str:
    if result.ok:
        return {True: "Done and verified in", False: "Done, but NOT verified, in", None: "Done in"}[result.verified]
    if result.status == "cancelled":
        return "Stopped after"
    return f"{result.status.capitalize()} after"


def _worth_resuming(result: Result[Any], error: StrettoError | None) -> bool:
    """A no stands on every resume. A mistake that came before any work is mended by typing the command again."""
    if isinstance(error, DefinitionError | BadInput):
        return bool(result.usage.calls) or _has_finished_work(result)
    return not (result.ok or isinstance(error, Rejected | Expired))


def _has_finished_work(result: Result[Any]) -> bool:
    return result.ok or isinstance(result.steps, FoldedSteps) or any(map(_has_finished_work, result.steps))


def _doubled_budget(info: RunInfo | None) -> list[str]:
    """Return the options that would double a run's budget, or that of the batch it is in."""
    if info is None:
        return []
    limits = info.budget or info.metadata.get("budget") or {}
    options = []
    for name in ("usd", "tokens", "calls"):
        if name in limits:
            options += [f"--max-{name}", str(2 * limits[name] or 1)]
    return options
