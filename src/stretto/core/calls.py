"""Running one call to its end, however it ends."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable, Callable, Sequence
from copy import copy
from typing import Any

from .budget import Ledger
from .callbacks import call_with
from .cleanup import forget_handled_cancellation
from .deadline import Deadline
from .directories import claim_directories, release_directories
from .errors import BudgetExceeded, FlowFailed, LimitExceeded, StrettoError, describe, raised_at
from .folds import FoldedSteps
from .frame import Frame, current
from .result import Result, Status
from .stopping import stop
from .structure import structure_of
from .unverified import hand_up

MAX_DEPTH = 64
_WRAPPED_AS = "_stretto_error"
_FAILED_CALLS_KEPT = 16


async def run_call(frame: Frame, execute: Callable[[Any], Awaitable[Any]] | None = None) -> Result[Any]:
    """The call's result, failed ones included. Only a cancellation from outside is raised.

    `execute` takes the place of the flow's own method.
    """
    flow = frame.flow
    bind_to_task(frame)
    writes = structure_of(flow).writes_in
    deadline = None
    token = current.set(frame)
    try:
        try:
            if frame.parent and frame.parent.closed:
                raise asyncio.CancelledError  # its task starts only now, after the flow that made it has ended
            matcher = frame.runtime.matcher
            if matcher and matcher.may_have_moved(frame):
                await matcher.find_moved(frame)
            frame.runtime.enter(frame)
            if frame.depth > MAX_DEPTH:
                fix = "Give the recursion an end, or write it as a loop."
                raise LimitExceeded(f"flows are nested more than {MAX_DEPTH} deep", fix=fix)
            if writes:
                await claim_directories(frame)
            if flow.budget or frame.budget:
                _open_budgets(frame)
            if flow.timeout is not None:
                deadline = Deadline(frame, flow.timeout)
                frame.deadlines += (deadline,)
            result = frame.given_result or _as_result(frame, await (execute or flow.execute)(frame.input))
        finally:
            frame.closed = True
            current.reset(token)
            if writes:
                release_directories(frame)
            if deadline:
                deadline.close()
            if frame.own_tasks is not None or frame.interrupts:
                await _leave_task(frame)
            if flow.runs_own_code and frame.children:
                await _end_unstarted(frame)
    except BaseException as raised:
        if _must_propagate(raised, frame):
            finish(frame, "cancelled")
            raise
        if not (frame.forced_error or frame.runtime.paused):
            if frame.interrupts and isinstance(raised, asyncio.CancelledError):  # by `Runs.cancel`
                return finish(frame, "cancelled")
            return finish(frame, "failed", error=_as_error(raised, frame))
    # What the runtime decided outranks what the code returned or raised: first a pause, then a timeout or a fatal
    # error. At the root that error comes first, since it ends the run, which then has nothing to wait for.
    if frame.runtime.paused and (frame.parent or not frame.forced_error):
        # Whatever its code made of the pause, by catching it, rests on no answer.
        paused = finish(frame, "cancelled")
        if frame.parent:
            raise asyncio.CancelledError
        return paused
    if frame.forced_error:
        return finish(frame, "failed", error=frame.forced_error)
    return finish(frame, "completed", result)


def bind_to_task(frame: Frame) -> None:
    """Note the task in which a call starts, and the state that it finds there."""
    task = asyncio.current_task(frame.runtime.loop)
    assert task
    parent = frame.parent
    if parent and task is not parent.task and frame.group is None and not parent.closed:
        parent.adopt_task(task)
    frame.task = task
    frame.cancelling = task.cancelling()
    frame.outer_exception = sys.exception()


async def _leave_task(frame: Frame) -> None:
    """Take back the runtime's own cancellations of the call's task, and end the tasks that its code started."""
    if not frame.is_being_cancelled():
        forget_handled_cancellation(frame)
    for _ in range(frame.interrupts):
        frame.task.uncancel()
    if frame.own_tasks is not None:
        returned = sys.exception() is frame.outer_exception
        if returned and not frame.runtime.paused:
            _warn_of_strays(frame)
        frame.runtime.calls_with_tasks -= 1
        await stop(frame.own_tasks)


def _warn_of_strays(frame: Frame) -> None:
    for child in frame.children:
        if isinstance(child, Frame) and child.started and not child.task.cancelling():
            frame.warn(f"{child.name} was still running when this flow ended, and was cancelled: await it")


async def _end_unstarted(frame: Frame) -> None:
    """Let the tasks that were made for calls just before the end find that it has come, so that none is left over."""
    unstarted = [child for child in frame.children if isinstance(child, Frame) and not child.started]
    if unstarted and sys.exception() is frame.outer_exception and not frame.runtime.paused:
        for child in unstarted:
            frame.warn(f"{child.name} had not started when this flow ended, and will not run: await it")
        await asyncio.sleep(0)


def _must_propagate(raised: BaseException, frame: Frame) -> bool:
    """Whether an exception that ends a call is meant for the code around it, and is not the call's own failure.

    A `CancelledError` can mean three things, and the task's count of open requests to cancel it tells them apart.

    1. Someone outside has cancelled the task: the caller, a Group, an enclosing timeout or a pause. It propagates.
    2. The runtime has stopped this very call, because it timed out or its run pauses or is cancelled. It ends here.
    3. Nobody cancelled it, and it awaited something of its own that was cancelled. That is a failure like any other.
    """
    if not isinstance(raised, asyncio.CancelledError):
        return not isinstance(raised, Exception)  # KeyboardInterrupt and the like
    if frame.parent and not frame.started:
        return True
    # The runtime's own requests have been taken back by now, so a count above the one at the call's start is from
    # outside. If it made none, any count is: Ctrl-C can cancel a running task just before a call starts.
    return frame.task.cancelling() > (frame.cancelling if frame.interrupts else 0)


async def output_of(frame: Frame) -> Any:
    """The call's output. An exception from a flow's own code comes through as itself, as in any function."""
    result = await run_call(frame)
    error = result.error
    if error is None:
        return result.output
    if isinstance(error, FlowFailed) and isinstance(error.__cause__, Exception):
        raise error.__cause__
    raise frame.runtime.catches.insist_on(error) if error.fatal else error


async def result_of(frame: Frame) -> Result[Any]:
    """The call's result, which may be a failure that its caller can absorb."""
    result = await run_call(frame)
    return hand_over(frame) if result.error else result


def hand_over(frame: Frame) -> Result[Any]:
    """Give an ended call's result to its parent's code, unless it is a failure that no pattern may absorb."""
    result = frame.result
    assert result and frame.parent
    if result.error:
        if result.error.fatal:
            raise result.error
        frame.parent.mark_for_retry(frame.keys_to_retry(), certain=False)
    return result


def _open_budgets(frame: Frame) -> None:
    for budget in (frame.budget, frame.flow.budget):
        if budget:
            frame.ledgers += (Ledger(budget, frame.charges, scope=frame.key, owner=frame.path),)


def _as_result(frame: Frame, value: Any) -> Result[Any]:
    result: Result[Any]
    if not isinstance(value, Result):
        result = Result(value)
    elif value.path:  # a child's result, handed up
        result = Result(value.output, rests_on=[value])
    else:
        result = value
    if frame.flow.extract:
        result.steps = result.steps or _steps(frame)
        result.best = call_with(frame.flow.extract, result.best, result)
    return result


def _as_error(raised: BaseException, frame: Frame) -> StrettoError:
    if isinstance(raised, ExceptionGroup) and len(raised.exceptions) == 1:
        return _as_error(raised.exceptions[0], frame)
    error = raised if isinstance(raised, StrettoError) else vars(raised).get(_WRAPPED_AS)
    if error is None:
        fix = "Fix the code that raised it, then resume the run."
        error = FlowFailed(describe(raised), fix=fix, raised_at=raised_at(raised))
        error.__cause__ = raised
        vars(raised)[_WRAPPED_AS] = error  # so that it keeps this path on its way up
    error.path = error.path or frame.path
    return error


def _steps(frame: Frame) -> Sequence[Result[Any]]:
    # Calls made inside a step are not made again on resume, so they are not shown on the first run either.
    made = [] if frame.in_step else [child for child in frame.children if isinstance(child, Result)]
    return FoldedSteps(made, frame.folded) if frame.folded else made


def finish(
    frame: Frame, status: Status, result: Result[Any] | None = None, error: StrettoError | None = None
) -> Result[Any]:
    """Fill in a call's result, record its end, and tell its parent."""
    parent = frame.parent
    steps = _steps(frame) if frame.children or frame.folded else ()
    if result is None:
        result = _without_output(frame, steps)
        result.status = "paused" if status == "cancelled" and frame.runtime.paused else status
    if steps and not result.steps:
        result.steps = steps
    if status == "completed":
        if result.verified is False or result.steps or result.rests_on:
            _conclude_checks(frame, result)
    else:
        _note_failure(frame, result, error)
    if frame.ledgers:
        _warn_of_overshoot(frame)
    result.name = frame.name
    result.path = frame.path
    result.run_id = frame.runtime.run_id
    result.warnings = frame.warnings or ()
    result._charges = frame.charges
    result._last_effect = frame.last_effect
    result._flow = frame.flow
    frame.result = result
    frame.closed = True
    frame.outer_exception = None
    if frame.started:
        frame.runtime.leave(frame, result)
    if frame.group is not None:
        frame.group.note_end(frame)
        frame.group = None
    if parent:
        parent.children[frame.index] = result
        frame.next_index = len(parent.children)
        parent.last_effect = frame.last_effect or parent.last_effect
    return result


def _without_output(frame: Frame, steps: Sequence[Result[Any]]) -> Result[Any]:
    """The result of a call that did not complete, with the best that it has to show."""
    if frame.draft:
        return copy(frame.draft)
    bests = steps.bests_from_the_last() if type(steps) is FoldedSteps else (step.best for step in reversed(steps))
    return Result(next((best for best in bests if best is not None), None))


def _conclude_checks(frame: Frame, result: Result[Any]) -> None:
    """An output is verified if its own check passed, and so did every check on the work that it rests on."""
    own_check_failed = result.verified is False
    basis = result.steps if result.rests_on is None else result.rests_on
    if type(basis) is FoldedSteps:
        basis = basis.made()  # they have every verdict that a folded item had
    for step in basis:
        if step.verified is not None and step.ok and result.verified is not False:
            result.verified = step.verified
    if result.verified is False and frame.parent:
        hand_up(frame, result, own_check_failed)


def _warn_of_overshoot(frame: Frame) -> None:
    inherited = len(frame.parent.ledgers) if frame.parent else 0
    for ledger in frame.ledgers[inherited:]:
        overshoot = ledger.overshoot()
        if overshoot:
            frame.warn(overshoot)


def _note_failure(frame: Frame, result: Result[Any], error: StrettoError | None) -> None:
    """Tell the calls around one that did not complete what a resume would have to try again."""
    parent = frame.parent
    if error:
        result.error = error
        error.result = result
        frame.mark_for_retry([*(frame.retry_keys or ()), frame.key])
        error.records.update(frame.retry_keys or ())
        if error.fatal:
            _make_unabsorbable(frame, error)
    if parent is None:
        return
    if not frame.replayed:
        parent.mark_for_retry(frame.keys_to_retry())
    if error and len(parent.failed_calls) < _FAILED_CALLS_KEPT:
        parent.failed_calls += (frame.key,)
    if result.status == "cancelled" and frame.started and frame.task is parent.task:
        parent.saw_cancellation = True


def _make_unabsorbable(frame: Frame, error: StrettoError) -> None:
    """Fail the call that a fatal error concerns, so that catching the error on its way there changes nothing.

    That is the call whose budget ran out, or else the whole run. Outside a budget, its exhaustion is a plain failure.
    """
    scope = error.scope if isinstance(error, BudgetExceeded) else ""
    if scope == frame.key:
        error.fatal = error.details["fatal"] = False
        return
    owner = next(above for above in frame.lineage() if above.key == scope or not above.parent)
    owner.forced_error = owner.forced_error or error
    owner.forced_error.records |= error.records
