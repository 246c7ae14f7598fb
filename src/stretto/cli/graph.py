"""`stretto graph`."""

import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from .. import definitions
from ..definitions.mermaid import Direction, Theme
from . import options as o
from .flows import unrun
from .inputs import pairs
from .output import out, out_json


def graph(
    target: o.Target,
    direction: Annotated[Direction, typer.Option(case_sensitive=False, help="Which way it flows.")] = "LR",
    theme: Annotated[Theme | None, typer.Option(help="One of Mermaid's themes.")] = None,
    shapes: Annotated[
        list[str] | None, typer.Option("--shape", metavar="KIND=SHAPE", help="Such as agent=round or virtual=circle.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the definition as a JSON flow file instead.")] = False,
) -> None:
    """Print a flow's diagram, in Mermaid."""
    with redirect_stdout(sys.stderr):
        flow = definitions.load(target, trusted=unrun([]))
    if as_json:
        out_json(definitions.to_data(flow))
    else:
        chosen = pairs(shapes or (), "--shape", "KIND")
        out(definitions.to_mermaid(flow, direction=direction, theme=theme, shapes=chosen).rstrip("\n"))
