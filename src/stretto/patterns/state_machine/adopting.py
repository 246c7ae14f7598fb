"""Making a session of a conversation that is one run, as all were in 0.1 and as `run` still begins one."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ...core import Options, StrettoError
from ...journal.info import RunInfo
from ...journal.read_only import ReadOnlyLog
from ...journal.reader import StepInfo, read_steps
from ...journal.reading import read_result
from ...journal.records import Record
from .states import Outcome
from .walk import StateMachineResult, Walk

if TYPE_CHECKING:
    from .pattern import StateMachine

_WAIT = r"message(#\d+)?"
_VISIT = r"(?P<flow>.*)\[(?P<state>.*)\](#\d+)?"


def waits_for_message(run: RunInfo) -> bool:
    """Whether a machine's run is paused in a state that waits, and not at a question of that state's flow."""
    paths = [question.path.partition("/")[2] for question in run.pending if question.kind == "ask"]
    return run.status == "paused" and len(paths) == 1 and re.fullmatch(_WAIT, paths[0]) is not None


async def walk_of(machine: StateMachine[Any], run: RunInfo, records: Sequence[Record], options: Options) -> Walk:
    """Where a run that waits for a message stands. Nothing is called."""
    walk = None
    with suppress(StrettoError):  # the machine has changed
        result, is_as_recorded = await read_result(machine, ..., ReadOnlyLog(run, records), options, lambda: records)
        if is_as_recorded and isinstance(result, StateMachineResult):
            walk = result._walk
    if walk is None:
        root = read_steps(records)
        assert root
        walk = _from_steps(machine, root)
    walk.is_waiting = True
    walk.expires_at = run.pending[0].expires_at
    return walk


def _from_steps(machine: StateMachine[Any], root: StepInfo) -> Walk:
    """For a machine that can no longer replay the run. The replies between two messages become one."""
    walk = Walk(machine, root.input)
    for step in root.steps:
        visit = re.fullmatch(_VISIT, step.name)
        if re.fullmatch(_WAIT, step.name):
            walk.result.state = step.input["state"]
            unsaid = (step.input["reply"] or "").removeprefix(walk.result.reply or "").strip()
            if unsaid:
                walk.say(unsaid)
            if step.status == "completed":
                walk.hear(step.output)
        elif visit and step.status == "completed" and visit["state"] in machine.states:
            name = visit["state"]
            state = machine.states[name]
            if visit["flow"] != getattr(state.decide, "name", None):
                walk.result._visited.append(name)
                walk.note(name, state, Outcome("", state.recorded(step.output)))
    walk.result._visited.append(walk.result.state)
    return walk
