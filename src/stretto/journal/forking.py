"""The journal that a fork starts from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..core.errors import RunError
from ..core.store import Record
from ..core.values import plain
from .steps import StepInfo


def forked(records: Sequence[Record], step: StepInfo, input: Any, output: Any) -> list[Record]:
    """All the records but those of what `step` did, and without their usage, which the first run has paid."""
    if input is not ... and output is not ...:
        raise RunError("a fork takes a new input or a new output for its step, not both", fix="Drop one of them.")
    inside = {step.key}
    for record in records:
        if record.type == "call" and record.parent in inside:
            inside.add(record.key)
    side_effects = {r.key for r in records if r.type == "begin" and r.status == "once" and r.parent in inside}
    copied = []
    for record in records:
        if record.type == "outline":  # without one, the first resume takes the flow as it then is
            root_input = {"input": plain(input)} if step.key == "root" and input is not ... else record.data
            copied.append(replace(record, value=None, data=root_input))
        elif record.key in side_effects:
            # Under a key that nothing asks for, it answers nothing, but still makes the fork ask before a repeat.
            copied.append(replace(record, key=f"{record.key}~", digest="", usage=None))
        elif record.type == "call" or not (record.key in inside or record.parent in inside):
            copied.append(replace(record, usage=None))
    for kind, value in (("input", ... if step.key == "root" else input), ("output", output)):
        if value is not ...:
            copied.append(Record("edit", step.key, records[-1].time, kind=kind, value=plain(value)))
    return copied
