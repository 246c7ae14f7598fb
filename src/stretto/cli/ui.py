"""`stretto ui`: the viewer."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Annotated

import typer

from .options import DEFAULT_STORE, Model, Store
from .output import out, say


def ui(
    targets: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE[:NAME]]...", help="Flows whose runs, started from Python, the inbox may continue."),
    ] = None,
    store: Store = DEFAULT_STORE,
    model: Model = None,
    port: Annotated[int, typer.Option(min=0, max=65535, show_default=False, help="By default, any free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page, if this is a terminal.")] = True,
) -> None:
    """Look at runs in your browser, and answer their questions."""
    import asyncio

    from ..definitions import load, load_team, split_target
    from ..observe import Viewer

    flows = {}
    for target in targets or ():
        file, name = split_target(target)
        if file and not target.endswith(f":{name}"):
            team = load_team(file)
            flows |= {team[member].name: team[member] for member in team.members}
        else:
            flow = load(target)
            flows[flow.name] = flow
    viewer = Viewer(store, flows.values(), model=model, port=port)
    say(f"Showing the runs in {store}. Whoever has this link can answer their questions. Ctrl-C stops the viewer.")
    out(viewer.url)
    if browser and sys.stdout.isatty():
        typer.launch(viewer.url)
    with suppress(KeyboardInterrupt):
        asyncio.run(viewer.serve())
