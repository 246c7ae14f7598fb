"""`stretto export`."""

from pathlib import Path
from typing import Annotated

import typer

from ..journal.runs import Runs
from . import options as o
from .errors import UsageError
from .output import out_json, say


def export(
    run_id: o.RunId,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The JSON Lines file to write.")],
    force: o.Force = False,
    store: o.Store = o.DEFAULT_STORE,
    as_json: o.AsJson = False,
) -> None:
    """Write a run to one file, with secrets redacted, for `stretto replay` and for tests."""
    if file == Path("-"):
        raise UsageError("an export goes to a file, not to the standard output", fix="Name one, such as run.jsonl.")
    Runs(store).export(run_id, o.unused(file, force))
    if as_json:
        out_json({"run_id": run_id, "file": str(file)})
    else:
        say(f"Wrote {file}.")
