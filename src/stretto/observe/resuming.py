"""Continues runs for the viewer, in the background: after an answer, with a larger budget, or as a fork."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..core.budget import Budget
from ..core.errors import DefinitionChanged, RunBusy, RunError, StrettoError, describe
from ..core.flow import AnyFlow, Options
from ..core.stopping import stop
from ..core.structure import first_change, outline_of
from ..definitions.stored import names_its_flow
from ..journal.history import History
from ..journal.info import ENDED, RunInfo
from ..journal.mail import Mail
from ..journal.runs import Runs
from ..journal.stores.protocol import SharedStore, brief_records
from .command_runs import CommandRuns
from .conversations import resume_run_or_turn
from .standings import need_of

POLL = 0.1
"""Seconds between looks at a run that is expected to begin or to pause."""
SLOWEST_POLL = 2.0


class Resumer:
    """Continues the runs that the `stretto` command began, and those of `flows`, which get `options`."""

    def __init__(self, runs: Runs, command_runs: CommandRuns, flows: Iterable[AnyFlow], options: Options) -> None:
        self._runs = runs
        self._flows = list(flows)
        self._options = options
        self._command_runs = command_runs
        self._tasks: set[asyncio.Task[Any]] = set()
        self._working: set[str] = set()
        self._deliveries: Counter[str] = Counter()
        self._closed = False
        self.problems: dict[str, str] = {}
        """By its id, why a run did not begin when it was last continued."""

    def obstacle(self, run: RunInfo) -> str:
        """Say why a run cannot be continued from here, if it cannot."""
        if _is_from_command(run) or self._named(run):
            return ""
        return (
            "This run cannot be continued from here: it was started from Python, and the viewer does not have its "
            f'flow, "{run.flow}". Start the viewer with the file that defines it, as in: stretto ui flows.py'
        )

    def actions(self, run: RunInfo) -> list[str]:
        """Return which of "cancel", "resume" and "top_up" a person can do to a run from here."""
        if run.status == "completed":
            return []
        actions = ["cancel"] if run.status not in ENDED or need_of(run) else []
        if run.status != "running" and not self.obstacle(run):
            actions.append("resume")
            if run.budget:
                actions.append("top_up")
        return actions

    def is_unattended(self, run: RunInfo) -> bool:
        """Say whether a run's mail will stay unread until somebody resumes it."""
        if run.status == "running" or run.served_as or self._deliveries[run.id]:
            return False
        now = self._runs.store.info(run.id)  # a delivery may have ended since `run` was read
        return now is not None and now.updated == run.updated

    async def resume(self, run: RunInfo, budget: Budget | None = None) -> None:
        """Return once the run has begun again, and leave it going on. Raises if it cannot begin."""
        obstacle = self.obstacle(run)
        if obstacle:
            raise RunError(obstacle)
        if run.status == "running":
            raise RunBusy("this run is going on already")
        attempt = self._start(self._attempt(run, budget))
        while not attempt.done() and await self._is_as_before(run):
            await asyncio.wait([attempt], timeout=POLL)
        if attempt.cancelled():
            raise RunError("the viewer is stopping")
        if attempt.done() and run.id in self.problems:
            raise RunError(self.problems[run.id])

    async def _is_as_before(self, run: RunInfo) -> bool:
        now = await asyncio.to_thread(self._runs.info, run.id)
        return now.updated == run.updated

    async def send(self, run: RunInfo, post: Callable[[], None]) -> None:
        """Call `post`, which sends a run mail. The run is then resumed if it is not working, or if it pauses first."""
        self._deliveries[run.id] += 1
        try:
            await asyncio.to_thread(post)
        except BaseException:
            self._end_delivery(run)
            raise
        self._start(self._deliver(run)).add_done_callback(lambda _: self._end_delivery(run))

    def _end_delivery(self, run: RunInfo) -> None:
        self._deliveries -= Counter([run.id])

    async def _deliver(self, run: RunInfo) -> None:
        if run.served_as or self.obstacle(run):  # a service finds its own runs that have mail
            return
        *_, mail = await asyncio.to_thread(mail_of, self._runs, run.id)
        idle = ("paused",) if run.status == "running" else ("paused", "interrupted")
        wait = POLL
        while True:
            run = await asyncio.to_thread(self._runs.info, run.id)
            if run.mail_seen >= mail.number:
                return
            if run.status == "running" or run.id in self._working:
                await asyncio.sleep(wait)
                wait = min(2 * wait, SLOWEST_POLL)
            elif run.status not in idle or await self._attempt(run, None):
                return

    def _start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if self._closed:
            task.cancel()
        return task

    async def _attempt(self, run: RunInfo, budget: Budget | None) -> bool:
        """Make one attempt at a run, and note the problem if it does not begin. Returns False if another has it."""
        self.problems.pop(run.id, None)
        self._working.add(run.id)
        try:
            if _is_from_command(run):
                await self._command_runs.resume(run, budget)
            else:
                await self._resume_given_flow(run, budget)
        except RunBusy:
            return False
        except StrettoError as error:
            if error.result is None or isinstance(error, DefinitionChanged):  # a run that began shows its own failure
                self.problems[run.id] = str(error)
        except Exception as error:
            self.problems[run.id] = describe(error)
        finally:
            self._working.discard(run.id)
        return True

    def _named(self, run: RunInfo) -> list[AnyFlow]:
        return [flow for flow in self._flows if flow.name == run.flow]

    async def _resume_given_flow(self, run: RunInfo, budget: Budget | None) -> None:
        flows = self._named(run)
        if len(flows) > 1:  # unnamed patterns share a name, such as "sequential"
            outline = await asyncio.to_thread(self._outline, run)
            flows = [flow for flow in flows if outline and not first_change(outline, outline_of(flow))] or flows
        options: Options = {**self._options, "budget": budget, "detached": True}
        await resume_run_or_turn(flows[0], run, self._runs.store, options)

    def _outline(self, run: RunInfo) -> Any:
        """Return the outline of a run's flow. A new fork has none, and takes that of its original."""
        outline = History(brief_records(self._runs.store, run.id)).definition.outline
        origin = self._runs.store.info(run.metadata["forked_from"]) if "forked_from" in run.metadata else None
        return self._outline(origin) if origin and not outline else outline

    async def close(self) -> None:
        """Stop the runs that are going on. They are left as interrupted, with their questions, for the next inbox."""
        self._closed = True
        before = [await asyncio.to_thread(self._runs.store.info, run_id) for run_id in self._working.copy()]
        await stop([*self._tasks])
        for run in before:
            if run:
                await self._mark_interrupted(run)

    async def _mark_interrupted(self, before: RunInfo) -> None:
        with suppress(RunBusy):
            log = await self._runs.store.open(before.id, lean=True)
            try:
                if log.info and log.info.status == "cancelled":
                    log.describe(replace(log.info, status="interrupted", error=None, pending=before.pending))
            finally:
                await log.close()


def mail_of(runs: Runs, run_id: str) -> list[Mail]:
    """Return all that has been sent to a run. A store of the user's own may carry no mail."""
    return runs.store.mail(run_id) if isinstance(runs.store, SharedStore) else []


def _is_from_command(run: RunInfo) -> bool:
    return "cwd" in run.metadata and names_its_flow(run.metadata)
