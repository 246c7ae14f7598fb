"""`stretto diff`."""

from typing import Annotated

import typer

from ..journal.runs import Change, Runs
from ..observe.differences import line_diff
from . import options as o
from .output import one_line, out, out_json, readable, say
from .show import step_json

COLORS = {"+": "green", "-": "red", "@": "cyan", "added": "green", "removed": "red", "changed": "yellow"}


def diff(
    before: o.RunId,
    after: o.RunId,
    start: Annotated[
        str | None, typer.Option("--from", metavar="STEP", help="Take the first run as it was when this step ended.")
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", metavar="STEP", help="Take the second run as it was when this step ended.")
    ] = None,
    store: o.Store = o.DEFAULT_STORE,
    as_json: o.AsJson = False,
) -> None:
    """Show the steps that differ between two runs, or between two moments of one."""
    changes = Runs(store).diff((before, start) if start else before, (after, end) if end else after)
    if as_json:
        sides = ([step and step_json(step, deep=False) for step in (c.before, c.after)] for c in changes)
        out_json([{**vars(c), "before": a, "after": b} for c, (a, b) in zip(changes, sides, strict=True)])
        return
    for change in changes:
        _print(change)
    if not changes:
        say("No step differs.")


def _print(change: Change) -> None:
    out(f"{change.kind:8}{one_line(change.path, 200)}", COLORS[change.kind])
    for field in change.fields:
        out(f"  {field}:")
        for line in line_diff(readable(getattr(change.before, field)), readable(getattr(change.after, field))):
            out(f"    {line}", COLORS.get(line[0]))
