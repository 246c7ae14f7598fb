"""One attempt at a run: setting it up from the journal, running its root call, and noting how it ended."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Sequence
from contextvars import Context
from typing import Any

from ..core.budget import Budget, Ledger
from ..core.calls import run_call
from ..core.cleanup import recorded_at
from ..core.errors import (
    AnswerRefused,
    DefinitionChanged,
    DefinitionError,
    RunCancelled,
    StrettoError,
)
from ..core.events import Event
from ..core.flow import AnyFlow, Options
from ..core.frame import DEPTH_VARIABLE, ROOT, Frame, current
from ..core.questions import question_id
from ..core.result import Result
from ..core.settings import DEPS, MODEL, PERMITS
from ..core.structure import first_change, structure_of
from ..core.turns import TurnInput
from ..core.values import plain
from .doubts import DOUBTS_KEY
from .folds import JournalFolds
from .history import History
from .info import ENDED, RunInfo
from .inputs import through_the_journal
from .leaving_out import tells_enough
from .mail import Mail, Mailbox
from .records import Defined, Marked, Record, Voided
from .replay import Replay, changed
from .runtime import JournalRuntime
from .stores.protocol import synced
from .turns import begin_turn, conclude_turn

Listener = Callable[[Event], None]
PUBLISH_DELAY = 0.02


class Attempt:
    """Making one checks all that can be checked beforehand. Whatever that refuses, it refuses before writing."""

    def __init__(
        self,
        runtime: JournalRuntime,
        flow: AnyFlow,
        input: Any,
        options: Options,
        whole_records: Callable[[], Sequence[Record]],
        mailbox: Mailbox | None = None,
    ) -> None:
        self._runtime = runtime
        self._flow = flow
        self._options = options
        self._whole_records = whole_records
        allows_changes = options.get("allow_changes", False) or not runtime.checks_definitions
        self._history = history = _history_of(runtime.log.records, whole_records, allows_changes)
        self._open_questions = history.open_questions() if history else []
        self._mailbox = mailbox or Mailbox()
        self._mail_seen = 0
        self._cancelled = False
        self._publishing: asyncio.TimerHandle | None = None
        if history:
            runtime.answers.unread.used = history.mail_used
        for mail in self._mailbox.received:
            self._take_mail(mail)
        if runtime.answers.given:
            runtime.answers.check(history, runtime.info, runtime.now())
        self._input, self.recorded_input = through_the_journal(flow, input, history)
        is_new_fork = history is not None and history.definition.outline is None
        self._takes_changes = allows_changes or is_new_fork
        if history and not self._takes_changes:
            _refuse_changes(history.definition, flow)
        if runtime.info.shares_budget and runtime.live and not options.get("budget"):
            fix = "Pass that Ledger again as budget=, or give the run a Budget of its own."
            message = "this run shares a budget with others, and would go on without it"
            raise DefinitionError(message, fix=fix, remedy="shared_budget")

    async def run(self, listener: Listener | None) -> Result[Any]:
        """The root call's result, failed ones included."""
        runtime = self._runtime
        self._describe()
        self._record_definition()
        # Only now, since a store may commit at any moment, and a run that is listed must have its input.
        runtime.log.describe(runtime.info)
        if runtime.writes_folds or (self._history and self._history.left_out):
            runtime.folds = JournalFolds(runtime, self._history, self._whole_records)
        root = runtime.root = self._root()
        if listener:
            root.listeners = (listener,)
        runtime.waits.served = bool(self._options.get("served_as")) or not runtime.live
        runtime.suspend_on = self._options.get("suspend_on")
        runtime.answers.on_change = self._publish_soon
        self._mailbox.on_mail = self._on_mail
        self._mailbox.on_failure = self._abort
        carried = self._input.carried if isinstance(self._input, TurnInput) else None
        if carried:
            begin_turn(root, carried, self._options.get("store"))
            runtime.guards.doubts.inherit(carried.get(DOUBTS_KEY, {}))
        try:
            result = await run_call(root, self._execute if runtime.replay or self._cancelled else None)
        finally:
            self._mailbox.on_mail = None
            self._mailbox.on_failure = None
            runtime.answers.on_change = None
            if self._publishing:
                self._publishing.cancel()
            if carried:
                runtime.log.append(
                    conclude_turn(root, may_change_doubts=bool(runtime.replay) or runtime.guards.doubts.has_met_any())
                )
            self._conclude(root)
            runtime.retire()
        if self._cancelled and result.status == "cancelled":
            result.error = RunCancelled(f"run {runtime.run_id} was cancelled", fix="Resume it to go on.")
        return result

    async def _execute(self, input: Any) -> Any:
        runtime = self._runtime
        if self._cancelled:
            runtime.loop.call_soon(runtime.root.interrupt)
            await runtime.loop.create_future()
        assert runtime.replay
        if runtime.info.deaths:
            await synced(runtime.log)  # so that the count holds even if the first step kills this process too
        await runtime.guards.ask_about_cleanups(runtime.root, runtime.replay)
        output = await self._flow.execute(input)
        if not runtime.paused and not runtime.root.forced_error:
            runtime.guards.warn_of_orphans(runtime.root, runtime.replay)
        return output

    # Mail, and telling other processes what the run waits for

    def _take_mail(self, mail: Mail) -> None:
        self._mail_seen = mail.number
        info = self._runtime.info
        if mail.kind != "cancel":
            self._runtime.answers.unread.add(mail)
        elif info.status not in ENDED and mail.number > info.mail_seen:  # or else it was meant for an earlier attempt
            self._cancelled = True

    def _on_mail(self, mail: Mail) -> None:
        if self._runtime.paused:
            return  # it is too late for this attempt, so the run is due again at once
        was_cancelled = self._cancelled
        self._take_mail(mail)
        if self._cancelled and not was_cancelled:
            self._runtime.loop.call_soon(self._runtime.root.interrupt)

    def _abort(self, error: StrettoError) -> None:
        root = self._runtime.root
        if not self._runtime.paused:
            root.forced_error = error
            self._runtime.wind_down()

    def _publish_soon(self) -> None:
        """Have the summary show the open questions and waits, once for all that open at about the same time."""
        runtime = self._runtime
        if self._publishing is None and not runtime.paused and not runtime.isolated:
            self._publishing = runtime.loop.call_later(PUBLISH_DELAY, self._publish, context=Context())

    def _publish(self) -> None:
        self._publishing = None
        runtime = self._runtime
        if not runtime.paused:
            runtime.info.pending = tuple(runtime.answers.open.values())
            runtime.info.waits = tuple(runtime.waits.open.values())
            runtime.log.describe(runtime.info)

    # Setting up

    def _describe(self) -> None:
        info = self._runtime.info
        options = self._options
        if options.get("metadata"):
            info.metadata = {**info.metadata, **plain(options["metadata"])}
        model = options.get("model") or info.model
        info.model = model if isinstance(model, str) else None
        budget = options.get("budget")
        if budget:
            info.shares_budget = isinstance(budget, Ledger) and bool(budget.budget.limits)
        if isinstance(budget, Budget):
            info.budget = budget.limits
        info.served_as = options.get("served_as") or info.served_as
        info.deaths = info.deaths + 1 if info.created and info.status == "running" else 0
        info.pending = [question for question in info.pending if not self._runtime.answers.has(question.id)]
        if not self._cancelled:
            info.mail_seen = self._mail_seen
        info.updated = self._runtime.now()
        info.created = info.created or info.updated
        info.status = "running"
        info.error = None

    def _record_definition(self) -> None:
        runtime = self._runtime
        history = self._history
        structure = structure_of(self._flow)
        format = history.definition.format if history else runtime.format
        defined = Defined("", runtime.now(), self.recorded_input, structure.outline, structure.data_digests, format)
        if history is None:
            runtime.write(defined)
            return
        retries = self._options.get("retry_failed", False)
        replay = Replay(runtime, history, self._whole_records, lenient=self._takes_changes or retries)
        runtime.resume_from(replay)
        if self._takes_changes:
            replay.record(defined)
            if not history.changes_allowed:
                replay.record(Marked("", 0.0, "changes"))
        if retries and history.absorbed_failures():
            replay.record(Voided("", 0.0, "retry_failed", history.absorbed_failures()))

    def _root(self) -> Frame:
        runtime = self._runtime
        input = self._input.input if isinstance(self._input, TurnInput) else self._input
        root = Frame.root(runtime, self._flow, input, self._flow.name)
        root.settings = {
            MODEL.name: self._options.get("model") or runtime.info.model,
            DEPS.name: self._options.get("deps"),
        }
        root.depth = _inherited_depth()
        above = current.get()
        if above and not above.closed:  # this run is detached, but its caller may well be waiting for it
            root.depth = above.depth + 1
            if above.runtime.loop is runtime.loop:
                PERMITS.set(PERMITS.get(above), root)
        used_before = self._history.charges.get(ROOT, ()) if self._history else ()
        budget = self._options.get("budget")
        if isinstance(budget, Ledger):
            budget.join(runtime.nonce, used_before)
            root.ledgers = (budget,)
        elif runtime.info.budget is not None:
            root.ledgers = (Ledger(Budget(**runtime.info.budget), used_before),)
        return root

    # Ending

    def _conclude(self, root: Frame) -> None:
        """Note how the attempt ended, and what the next one is to try again."""
        runtime = self._runtime
        info = runtime.info
        result = root.result
        assert result and result.status != "skipped"
        if result.status in ("failed", "cancelled"):
            causes = [*root.keys_to_retry(), *(recorded_at(result.error) if result.error else ())]
            runtime.log.append(Voided("", runtime.now(), "retry", list(dict.fromkeys(causes))))
        elif self._history and not runtime.answers.keep_earlier_questions:
            self._withdraw_unasked(self._history)
        if runtime.answers.given:
            unwanted = ", ".join(runtime.answers.given)
            result.warnings = [*result.warnings, f"no question wanted these answers any more: {unwanted}"]
        before = runtime.log.info
        if isinstance(result.error, DefinitionChanged) and before and before.status == "paused":
            runtime.log.describe(before)  # the resume was refused, and the questions still stand
            return
        result.pending = runtime.pending
        _summarise(result, info)
        info.waits = runtime.waiting_for if result.status == "paused" else ()
        info.wake_at = runtime.now() if runtime.suspended else _earliest_deadline(info)
        info.mail_seen = self._mail_seen
        info.deaths = 0
        info.updated = runtime.now()
        runtime.log.describe(info)

    def _withdraw_unasked(self, history: History) -> None:
        """Withdraw the open questions that this attempt did not ask again, and refuse the answers to them."""
        runtime = self._runtime
        stale = [key for key in self._open_questions if key in history.unfinished]
        if stale:
            runtime.log.append(Voided("", runtime.now(), "replaced", stale))
        paths = {question.path for question in runtime.pending}
        for key in stale:
            if question_id(key) in runtime.answers.given and history.path_of(key) in paths:
                message = f"question {question_id(key)} is stale: what it showed has changed"
                runtime.answers.refusal = AnswerRefused(message, fix="Answer the question that is pending now.")


def _history_of(
    records: Sequence[Record], whole_records: Callable[[], Sequence[Record]], allows_changes: bool
) -> History | None:
    """That of the earlier attempts, if any. Items stay left out only of a run that keeps to its definition."""
    if not records:
        return None
    history = History(records, whole_records)
    has_changes = allows_changes or history.changes_allowed or history.definition.outline is None
    if history.left_out and (has_changes or not tells_enough(records)):
        return History(whole_records()[: len(records)])
    return history


def _summarise(result: Result[Any], info: RunInfo) -> None:
    assert result.status != "skipped"
    info.status = result.status
    info.pending = result.pending
    info.usage = result.usage
    info.verified = result.verified
    info.error = result.error.to_json() if result.error else None


def _earliest_deadline(info: RunInfo) -> float | None:
    deadlines = [*(wait.until for wait in info.waits), *(question.expires_at for question in info.pending)]
    return min((deadline for deadline in deadlines if deadline is not None), default=None)


def _refuse_changes(definition: Defined, flow: AnyFlow) -> None:
    structure = structure_of(flow)
    path = first_change(definition.outline, structure.outline)
    if path:
        raise changed(path)
    if definition.data_digests is not None:
        for (path, before), (_, now) in zip(definition.data_digests, structure.data_digests, strict=False):
            if before != now:
                raise changed(path)


def _inherited_depth() -> int:
    depth = os.environ.get(DEPTH_VARIABLE, "")
    return int(depth) if depth.isdecimal() else 0
