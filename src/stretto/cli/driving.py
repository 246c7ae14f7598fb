"""The one way that a command runs a flow: with progress, questions, a closing line and an exit status."""

from __future__ import annotations

import asyncio
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Unpack

from .. import observe
from ..core.errors import AnswerRefused, BudgetExceeded, RunCancelled, StrettoError
from ..core.flow import AnyFlow, Options
from ..core.result import Result
from ..core.store import RunInfo
from ..core.values import Json
from ..journal.handle import Handle
from ..journal.running import new_run_id
from ..journal.runtime import shown
from .errors import explain, status_of_run
from .flows import interactive
from .options import writable
from .output import command, one_line, out, out_json, readable, say, seconds, spending
from .progress import Progress, progress
from .questions import Terminal, how_to_answer

Present = Callable[[Any], None]


def print_answer(result: Result[Any]) -> None:
    if (answer := shown(result)) is not None:
        out(readable(answer).removesuffix("\n"))


def tracing(file: Path | None, content: bool) -> AbstractContextManager[object]:
    return observe.trace_to(file.resolve(), content=content) if file else nullcontext()


def drive(
    flow: AnyFlow,
    input: Any = ...,
    *,
    path: Path,
    run_id: str | None = None,
    as_json: bool = False,
    quiet: bool = False,
    headless: bool = False,
    present: Present = print_answer,
    **options: Unpack[Options],
) -> int:
    """Run or continue a flow in the store at `path`, and give the exit status.

    `present` prints a completed result, unless JSON is asked for. What keeps the run from starting is raised.
    """
    store, run_id, began = writable(path), run_id or new_run_id(), time.monotonic()
    asks = not headless and interactive()
    options["store"] = store
    with Interruption() as interruption:
        ended = asyncio.run(_attempts(flow, input, run_id, options, interruption, quiet=quiet, asks=asks))
    error = ended if isinstance(ended, StrettoError) else None
    if (info := store.info(run_id)) and isinstance(error, RunCancelled):
        error.result = _cancelled(info)
    if error and not hasattr(error, "result"):
        raise error
    assert info
    result = ended.result if isinstance(ended, StrettoError) else ended

    if as_json:
        out_json(result_json(result, error))
    elif result.ok:
        present(result)
    if error and result.status != "cancelled":
        explain(error)
    if not (quiet and result.ok and result.verified is not False):
        say(f"{_verdict(result)} {seconds(time.monotonic() - began)}: {spending(result.usage)}. Run {run_id}")
    if result.pending:
        say(how_to_answer(result.pending, run_id, store.path))
    elif not result.ok:
        say(f"To continue:\n  {command('resume', run_id, *_more_budget(info, error), store=store.path)}")
    return interruption.status if result.status == "cancelled" else status_of_run(result, error)


def _cancelled(info: RunInfo) -> Result[Any]:
    result = Result[Any]()
    result.run_id, result.status, result.usage = info.id, "cancelled", info.usage
    return result


async def _attempts(
    flow: AnyFlow, input: Any, run_id: str, options: Options, interruption: Interruption, *, quiet: bool, asks: bool
) -> Result[Any] | StrettoError:
    """One attempt, and another whenever an answer typed on the terminal did not fit."""
    while True:
        display = progress(quiet=quiet)
        if asks:
            options["on_question"] = Terminal(display.hidden).ask
        handle = flow.start(input, run_id=run_id, **options)
        try:
            with interruption.calling(handle.cancel), display.shown():
                await _follow(handle, display, announce=not quiet)
            result: Result[Any] = await handle.result()
            return result
        except StrettoError as error:
            if not (asks and isinstance(error, AnswerRefused) and hasattr(error, "result")):
                return error
            explain(error)
            options["answers"] = None


async def _follow(handle: Handle[Any], display: Progress, *, announce: bool) -> None:
    async def redraw() -> None:
        while True:
            await asyncio.sleep(0.1)
            display.refresh()

    redrawing = asyncio.create_task(redraw())
    try:
        async for event in handle:
            if event.seq == 1 and announce:
                say(f"Run {handle.run_id}: {one_line(event.path)}")
            display.add(event)
    finally:
        redrawing.cancel()


class Interruption:
    """Turns the first Ctrl-C or SIGTERM into an orderly stop. A second one ends the process, which loses nothing."""

    SIGNALS = (signal.SIGINT, signal.SIGTERM)
    status = 128 + signal.SIGINT

    def __enter__(self) -> Interruption:
        self._before = [signal.getsignal(number) for number in self.SIGNALS]
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in zip(self.SIGNALS, self._before, strict=True):
            signal.signal(number, handler)

    @contextmanager
    def calling(self, stop: Callable[[], object]) -> Iterator[None]:
        loop = asyncio.get_running_loop()

        def interrupt(received: int, _: object) -> None:
            self.status = 128 + received
            for number in self.SIGNALS:
                signal.signal(number, signal.SIG_DFL)
            loop.call_soon_threadsafe(stop)

        for number in self.SIGNALS:
            signal.signal(number, interrupt)
        yield


def result_json(result: Result[Any], error: StrettoError | None) -> dict[str, Json]:
    return {
        "run_id": result.run_id,
        "status": result.status,
        "output": shown(result),
        "best": None if result.ok else shown(Result(result.best)),
        "verified": result.verified,
        "usage": result.usage.to_json(),
        "duration": result.duration,
        "pending": [vars(question) for question in result.pending],
        "warnings": list(result.warnings),
        "error": error and error.to_json(),
    }


def _verdict(result: Result[Any]) -> str:
    if result.ok:
        return {True: "Done and verified in", False: "Done, but NOT verified, in", None: "Done in"}[result.verified]
    return f"{'Stopped' if result.status == 'cancelled' else result.status.capitalize()} after"


def _more_budget(info: RunInfo, error: StrettoError | None) -> list[str]:
    """The options that would double the run's own budget, if that is what it ran out of."""
    if not (isinstance(error, BudgetExceeded) and not error.scope and info.budget):
        return []
    limits = {name: limit for name, limit in info.budget.items() if name != "output_tokens"}
    return [word for name, limit in limits.items() for word in (f"--max-{name}", str(2 * limit or 1))]
