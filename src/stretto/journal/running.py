"""Starting and resuming runs: what `Flow.run` and its relatives do."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from ..core.budget import Budget, Ledger
from ..core.callbacks import in_thread
from ..core.calls import run_call
from ..core.errors import DefinitionError, RunCancelled, StoreError, StrettoError, suggest
from ..core.flow import AnyFlow, Options
from ..core.frame import Frame, current
from ..core.model import CompositeModel
from ..core.references import refuse_unresolved
from ..core.result import Result
from ..core.settings import DEPS, MODEL
from ..core.structure import structure_of
from ..core.threads import budget_left_behind, enclosing_call
from ..core.turns import TurnInput
from ..core.values import plain
from .attempt import Attempt, Listener
from .info import RunInfo
from .mail import Mailbox
from .read_only import ReadOnlyLog
from .reading import read_result
from .records import Record
from .runtime import JournalRuntime
from .stores import default_store, not_found, open_store
from .stores.protocol import Log, SharedStore, Store
from .stores.sessions import SESSION_KEY, refuse_if_given_up
from .waiting import Answers

T = TypeVar("T")
RuntimeType = Callable[[Log, RunInfo, Answers], JournalRuntime]

observers: list[Callable[[Log], Log]] = []
"""Each wraps the journal of every run in this process, to see its records as they are written."""

LOOP_BLOCKED_AFTER = 10.0
"""Seconds that a step's thread waits for the run's event loop to take up a call."""
_OPTIONS = Options.__optional_keys__


def new_run_id() -> str:
    """An id that no other run has."""
    return os.urandom(8).hex()


def checked_run_id(run_id: str | None) -> str:
    """The id that was given, or a new one."""
    if run_id is None:
        return new_run_id()
    return checked_name(run_id, "a run id")


def checked_name(name: object, what: str, error: type[StrettoError] = DefinitionError) -> str:
    """An id or a name, if every store can keep it and a terminal can show it. `what` says which it is."""
    if not (isinstance(name, str) and 0 < len(name) <= 200 and name.isprintable()):
        raise error(f"{name!r:.80} cannot be {what}", fix="Use up to 200 printable characters.")
    return name


def joinable(options: Options) -> Frame | None:
    """The call that a `.run()` made here becomes part of."""
    parent = enclosing_call()
    if parent is None or options.get("detached"):
        return None
    if not parent.closed:
        return parent
    if parent.result and parent.result.ok:
        return None
    fix = "Pass detached=True if it is to outlive that call."  # this may be the thread of a step that timed out
    raise RunCancelled("a flow was run from a call that has been stopped", path=parent.path, fix=fix)


async def run(
    flow: AnyFlow,
    input: Any,
    run_id: str | None,
    options: Options,
    *,
    resuming: bool = False,
    new_id: str | None = None,
    listener: Listener | None = None,
    runtime_type: RuntimeType = JournalRuntime,
) -> Any:
    """Make one attempt at a run, and give its result or raise its error. `new_id` is for a run that has no `run_id`."""
    check_run(flow, options)
    parent = joinable(options)
    if parent:
        return await _join(parent, flow, None if input is ... else input, run_id, options, listener)
    store = open_store(options.get("store"))
    is_unheard_of = run_id is None and new_id is None
    if run_id is None:
        run_id = new_id or new_run_id()
    elif options.get("store") is None:
        default_store().remember(checked_run_id(run_id))
    if resuming and isinstance(store, SharedStore) and not store.exists():
        raise not_found(store, run_id)
    if is_unheard_of and isinstance(store, SharedStore):
        log = await store.open_new(run_id)
    else:
        log = await store.open(checked_run_id(run_id), lean=not observers)
    mailbox = store.mailbox(log) if isinstance(store, SharedStore) else None
    result = None
    try:
        if resuming and log.info is None:
            raise not_found(store, run_id)
        if log.info and not log.records and log.info.status in ("paused", "completed"):
            fix = "The store is damaged, and was left as it is. Restore a backup, or use a new run id."
            raise StoreError(f"the journal of run {run_id} is missing from {store}", fix=fix)
        if log.info and SESSION_KEY not in (options.get("metadata") or ()):  # a session resumes only its open turn
            refuse_if_given_up(store, log.info)
        if not _is_only_read(log, options):
            for observe in observers:
                log = observe(log)
        whole_records = partial(store.records, run_id)
        result = await run_in(log, flow, input, run_id, options, runtime_type, listener, whole_records, mailbox, store)
        if isinstance(input, TurnInput) and input.on_completed and result.ok:
            input.on_completed(result)
    except StrettoError as error:
        result = error.result
        raise
    finally:
        try:
            await log.close()
        except StoreError as lost:
            lost.result = result
            raise
    return result


async def run_in(
    log: Log,
    flow: AnyFlow,
    input: Any,
    run_id: str,
    options: Options,
    runtime_type: RuntimeType,
    listener: Listener | None = None,
    whole_records: Callable[[], Sequence[Record]] | None = None,
    mailbox: Mailbox | None = None,
    store: Store | None = None,
) -> Result[Any]:
    """Like `run`, in a journal that is open already. `whole_records` gives its records, if it was opened lean."""
    whole_records = whole_records or (lambda: log.records)
    if log.info and _is_only_read(log, options):
        result, _ = await read_result(flow, input, ReadOnlyLog(log.info, log.records), options, whole_records)
        if options.get("metadata"):
            log.describe(replace(log.info, metadata={**log.info.metadata, **plain(options["metadata"])}))
        return result
    info = log.info.copy() if log.info else RunInfo(run_id, flow.name, 0.0, 0.0)
    answers = Answers(options.get("answers") or {}, options.get("on_question"))
    runtime = runtime_type(log, info, answers)
    if isinstance(store, SharedStore):
        # A store that must be asked to commit would not be, if the next effect waited for a turn.
        runtime.shares_commits = store.commits_unasked and not _has_users_code(flow, options)
        runtime.writes_folds = store.leaves_items_out and runtime.allows_folding
    result = await Attempt(runtime, flow, input, options, whole_records, mailbox).run(listener)
    error = result.error or (answers.refusal if result.status == "paused" else None)
    if error:
        error.result = result
        raise error
    return result


def check_run(flow: AnyFlow, options: Options) -> None:
    """Refuse a run that cannot start, whatever its journal holds."""
    refuse_unresolved(flow)
    for name in options:
        if name not in _OPTIONS:
            raise DefinitionError(f'a run has no option "{name}"', fix=suggest(name, sorted({*_OPTIONS, "run_id"})))
    budget = options.get("budget")
    if budget is not None and not isinstance(budget, Budget | Ledger):
        raise DefinitionError(f"budget={budget!r:.80} is not a budget", fix="Write Budget(usd=0.25).")
    step = budget_left_behind()
    if step and not (budget or options.get("detached") or enclosing_call()):
        fix = "Run it from a thread or with Each, or give it a budget= of its own."
        raise DefinitionError("a flow that runs in a forked process would escape the budget", path=step, fix=fix)


def _has_users_code(flow: AnyFlow, options: Options) -> bool:
    return structure_of(flow).has_users_code or isinstance(options.get("model"), CompositeModel)


def _is_only_read(log: Log, options: Options) -> bool:
    """A completed run is only read, unless the caller asks for more."""
    completed = log.info is not None and log.info.status == "completed"
    return completed and not (options.get("retry_failed") or options.get("allow_changes"))


async def _join(
    parent: Frame, flow: AnyFlow, input: Any, run_id: str | None, options: Options, listener: Listener | None
) -> Result[Any]:
    """Make a `.run()` inside a flow a call of that flow."""
    given: dict[str, Any] = {"run_id": run_id, **options}
    for name, value in given.items():
        if value and name not in ("model", "deps", "budget"):
            fix = "Drop it, or pass detached=True for a run of its own."
            raise DefinitionError(f"a .run() inside a flow joins that run, so it cannot take {name}=", fix=fix)

    async def call() -> Result[Any]:
        frame = parent.child(flow, input)
        if options.get("model"):
            MODEL.set(options["model"], frame)
        if options.get("deps") is not None:
            DEPS.set(options["deps"], frame)
        budget = options.get("budget")
        if isinstance(budget, Ledger):
            frame.ledgers += (budget,)
        else:
            frame.budget = budget
        if listener:
            frame.listeners += (listener,)
        return await run_call(frame)

    on_its_loop = parent.runtime.loop is asyncio.get_running_loop()
    result = await (call() if on_its_loop else _from_thread(call, parent))
    if result.error:
        raise result.error
    return result


async def _from_thread(call: Callable[[], Coroutine[Any, Any, T]], step: Frame) -> T:
    """Make a call on the run's loop, from a thread of one of its steps."""
    taken_up = threading.Event()

    async def take_up() -> T:
        taken_up.set()
        return await call()

    future = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(take_up(), step.runtime.loop))
    await asyncio.wait([future], timeout=LOOP_BLOCKED_AFTER)
    if not taken_up.is_set():
        future.cancel()
        fix = "Make the step a plain `def`, which runs in a thread, or await the flows in it."
        raise DefinitionError("an async step blocks the run while it waits for a thread", path=step.path, fix=fix)
    return await future


def blocking(start: Callable[[], Coroutine[Any, Any, T]], *, inside_runs: bool = False) -> T:
    """Run a coroutine to its end from sync code, even where a loop is running already, as in Jupyter.

    `inside_runs` allows it on a run's own loop, for brief work that needs nothing of that run.
    """
    loop = asyncio._get_running_loop()
    if loop is None:
        return asyncio.run(start())
    frame = current.get()
    if frame and not frame.closed and frame.runtime.loop is loop and not inside_runs:
        raise DefinitionError("a sync call here would block the run it is part of", fix="Use `await flow.run(...)`.")
    tasks: list[asyncio.Task[Any]] = []

    async def main() -> T:
        tasks.extend(filter(None, [asyncio.current_task()]))
        return await start()

    future = in_thread(lambda: asyncio.run(main()))
    try:
        return future.result()
    except KeyboardInterrupt:
        for task in tasks:
            task.get_loop().call_soon_threadsafe(task.cancel)
        future.exception()  # wait until it has wound down
        raise
