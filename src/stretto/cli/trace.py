"""`stretto trace`: stored runs as OpenInference spans."""

import sys
from typing import Annotated

import typer

from ..observe import trace_lines
from .options import DEFAULT_STORE, RunId, Store


def trace(
    run_id: RunId,
    store: Store = DEFAULT_STORE,
    content: Annotated[bool, typer.Option(help="Include prompts, replies, inputs and outputs.")] = True,
    redact: Annotated[bool, typer.Option(help="Hide secrets and your home folder.")] = True,
) -> None:
    """Print a run's trace, as JSON Lines of OpenInference spans."""
    sys.stdout.writelines(trace_lines(store, run_id, content=content, redact=redact))
