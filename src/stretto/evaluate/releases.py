"""`check_against`: what a new version of a flow would do to the runs that have not finished.

Each run is resumed on a copy of its journal, and every branch stops where it would do something new. So nothing is
bought, done or written. What lies beyond a new model call cannot be known, and is reported as what may happen.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from ..core import AnyFlow, FlowLike, Json, Result, StrettoError, Usage, as_flow
from ..core.errors import DefinitionChanged
from ..core.flow import Options
from ..core.frame import queued
from ..core.questions import question_id
from ..core.runtime import EffectRequest, Matcher, RunContext
from ..definitions.stored import with_run_options
from ..journal.attempt import Attempt
from ..journal.info import RunInfo
from ..journal.read_only import ReadOnlyLog
from ..journal.records import Record
from ..journal.replay import Replay
from ..journal.running import blocking, check_run
from ..journal.runs import Runs
from ..journal.runtime import JournalRuntime
from ..journal.stores import StoreLike
from ..journal.waiting import Answers, idle
from .past import runs_of

Kind = Literal["refused", "fails", "stale_approval", "repeat", "bought_again"]


@dataclass(frozen=True)
class Disturbance:
    """One thing that a release would do to a run, at `path`."""

    kind: Kind
    path: str
    message: str
    usage: Usage | None = None
    """For "bought_again", what those calls used the first time."""

    def to_json(self) -> dict[str, Json]:
        """Its fields."""
        return {**vars(self), "usage": self.usage.to_json() if self.usage else None}


@dataclass(frozen=True)
class CheckedRun:
    """An unfinished run. After a "refused", its other disturbances are those of a resume with `allow_changes`."""

    run_id: str
    status: str
    disturbances: Sequence[Disturbance]

    def to_json(self) -> dict[str, Json]:
        """Its fields."""
        return {**vars(self), "disturbances": [disturbance.to_json() for disturbance in self.disturbances]}


async def check_against(
    flow: FlowLike, store: StoreLike, *, of: str | None = None, deps: Any = None
) -> list[CheckedRun]:
    """Say what resuming each unfinished run of a store with this flow would come to. Nothing is done or written.

    `of` names the flow whose runs are meant, if the store has several and none has this flow's name.
    """
    flow = as_flow(flow)
    runs = Runs(store)
    infos = runs_of(runs, of, likely=[flow.name])
    return [await check_run_against(flow, runs, info, deps) for info in infos if info.status != "completed"]


def check_against_sync(
    flow: FlowLike, store: StoreLike, *, of: str | None = None, deps: Any = None
) -> list[CheckedRun]:
    """`check_against`, for code that is not async."""
    return blocking(lambda: check_against(flow, store, of=of, deps=deps))


async def check_run_against(flow: AnyFlow, runs: Runs, info: RunInfo, deps: Any) -> CheckedRun:
    """What resuming one run with this flow would come to."""
    flow = with_run_options(flow, info.metadata)
    check_run(flow, {})
    records = runs.store.records(info.id)
    found = await _rehearse(flow, info, records, Options(deps=deps)) if records else []
    if found and found[0].kind == "refused":
        found += await _rehearse(flow, info, records, Options(deps=deps, allow_changes=True))
    return CheckedRun(info.id, info.status, found)


class _Rehearsal(JournalRuntime):
    """Goes as far as the journal answers."""

    resumed: Replay
    has_new_work = False
    """It has come to an effect that no earlier attempt began."""

    def now(self) -> float:
        return self.log.info.updated if self.log.info else 0.0  # so that nothing expires, which no release would cause

    def make_matcher(self, replay: Replay) -> Matcher:
        self.resumed = replay
        return replay

    async def do(self, request: EffectRequest) -> Json:
        effect = request.effect
        history = self.resumed.history
        if history.completed(request.key):  # a check of the world, which a resume does again
            return history.outcomes[request.key].value
        if effect.pure or effect.kind in ("clock", "random"):
            return await effect.perform(RunContext(request.frame, request.key))
        self.has_new_work |= request.key not in history.begins
        if effect.kind == "question":
            return await self.do_here(request)
        self.suspended = True  # which has the run pause once nothing else moves
        with queued(), idle(request.frame):
            return await self.loop.create_future()


async def _rehearse(flow: AnyFlow, info: RunInfo, records: Sequence[Record], options: Options) -> list[Disturbance]:
    copy = replace(info, budget=None, shares_budget=False)
    runtime = _Rehearsal(ReadOnlyLog(info, records), copy, Answers({}, None))
    try:
        result = await Attempt(runtime, flow, ..., options, lambda: records).run(None)
    except StrettoError as error:
        return [_failure(error)]
    if isinstance(result.error, DefinitionChanged):
        return [_failure(result.error)]
    found = _Findings(runtime, info, result).all()
    if result.error and result.error.code != (info.error or {}).get("code"):
        found.insert(0, _failure(result.error))
    return found


def _failure(error: StrettoError) -> Disturbance:
    if isinstance(error, DefinitionChanged):
        return Disturbance("refused", error.path, "this has changed, so a resume is refused unless it allows changes")
    return Disturbance("fails", error.path, f"the run would fail: {error.message}")


class _Findings:
    """Reads from a rehearsal which records no longer serve."""

    def __init__(self, runtime: _Rehearsal, info: RunInfo, result: Result[Any]) -> None:
        self._info = info
        self._result = result
        self._history = runtime.resumed.history
        self._claims = runtime.resumed.claims
        # A run that only goes on where it stopped has not reached its later records either, but it will.
        self._has_strayed = runtime.has_new_work and bool(self._claims.abandoned)

    def all(self) -> list[Disturbance]:
        return [*self._stale_approvals(), *self._repeats(), *self._bought_again()]

    def _left_behind(self, kinds: Sequence[str] | None = None) -> list[str]:
        """The effects whose records the rehearsal did not come to, after it went another way."""
        history = self._history
        if not self._has_strayed:
            return []
        begins = [begin for begin in history.begins.values() if not begin.about and (not kinds or begin.kind in kinds)]
        return [begin.key for begin in begins if not self._is_claimed(begin.key)]

    def _is_claimed(self, key: str) -> bool:
        """What was done inside a step stands or falls with that step."""
        history = self._history
        steps = [history.parents[call] for call in history.lineage(key) if call in history.nested]
        return any(entry in self._claims.claimed for entry in (history.entries(steps[-1]) if steps else [key]))

    def _stale_approvals(self) -> list[Disturbance]:
        history = self._history
        asked_now = {question.id: question.path for question in self._result.pending}
        still_open = [key for key in history.open_questions() if question_id(key) not in asked_now]
        answered = [key for key in self._left_behind(["question"]) if history.completed(key)]
        found = []
        for key in (*still_open, *answered):
            path = history.path_of(key)
            is_certain = path in asked_now.values() or not self._has_strayed
            verb = "would" if is_certain else "may"
            if key in answered:
                message = f"its answer {verb} no longer count, and the person be asked again"
            else:
                message = f"question {question_id(key)} {verb} be withdrawn, and an answer to it refused"
            found.append(Disturbance("stale_approval", path, message))
        return found

    def _repeats(self) -> list[Disturbance]:
        history = self._history
        known = {question.id for question in self._info.pending}
        asked = [question for question in self._result.pending if question.kind == "repeat"]
        if asked:
            message = "the run would stop here with a repeat question, since what it did before no longer fits"
            return [Disturbance("repeat", question.path, message) for question in asked if question.id not in known]
        orphans = [] if self._result.ok else list(self._claims.orphans.unseen)
        done = [key for key in self._left_behind() if key in history.side_effects and key not in history.acknowledged]
        paths = dict.fromkeys(history.path_of(key) for key in (*orphans, *done))
        message = "this side effect may no longer fit, and the run then asks a repeat question before its next"
        return [Disturbance("repeat", path, message) for path in paths]

    def _bought_again(self) -> list[Disturbance]:
        history = self._history
        lost = [key for key in self._left_behind(["model", "agent"]) if history.completed(key)]
        if not lost:
            return []
        usage = Usage.sum(filter(None, (history.outcomes[key].usage for key in lost)))
        calls = "1 model call" if len(lost) == 1 else f"{len(lost):,} model calls"
        return [Disturbance("bought_again", history.path_of(lost[0]), f"up to {calls} would be bought again", usage)]
