"""`stretto run`."""

from typing import Annotated

import typer

from . import options as o
from .driving import drive, tracing
from .flows import Moment, dressed, load_flow, origin
from .inputs import input_of
from .places import place_of


def run(
    target: o.Target,
    input: Annotated[
        str | None, typer.Argument(metavar="[INPUT]", help="Text, @FILE, or - for the standard input.")
    ] = None,
    named: Annotated[
        list[str] | None, typer.Option("--set", "-s", metavar="NAME=VALUE", help="A named input. VALUE may be @FILE.")
    ] = None,
    is_json: Annotated[bool, typer.Option("--json-input", help="Read INPUT as JSON.")] = False,
    model: o.Model = None,
    max_usd: o.MaxUsd = None,
    max_tokens: o.MaxTokens = None,
    max_calls: o.MaxCalls = None,
    confirm: Annotated[Moment | None, typer.Option(help="Ask before the start, the answer, or both.")] = None,
    allow: Annotated[
        list[str] | None, typer.Option(metavar="COMMAND", help='Needs no approval in the shell tool, such as "pytest".')
    ] = None,
    sandbox: Annotated[bool, typer.Option("--sandbox", help="Run the shell tool in bubblewrap.")] = False,
    run_id: o.NewRunId = None,
    label: Annotated[str | None, typer.Option(metavar="TEXT", help="A word to find and group runs by.")] = None,
    store: o.Store = o.DEFAULT_STORE,
    temporal: o.Temporal = None,
    task_queue: o.TaskQueue = o.DEFAULT_QUEUE,
    trace: o.Trace = None,
    trace_content: o.TraceContent = True,
    headless: o.Headless = False,
    quiet: o.Quiet = False,
    as_json: o.AsJson = False,
) -> None:
    """Run a flow. The answer goes to stdout, and progress to stderr."""
    place = place_of(store, temporal, task_queue, confirm=confirm, allow=allow, sandbox=sandbox, trace=trace)
    earlier = place.store(run_id).info(run_id) if run_id else None
    chosen = {"confirm": confirm, "allow": allow, "sandbox": sandbox, "label": label}
    metadata = {**(earlier.metadata if earlier else {}), **origin(target), **{k: v for k, v in chosen.items() if v}}
    flow = dressed(load_flow(target, headless=headless), metadata)
    given = input_of(flow, input, is_json=is_json, named=named or ())
    with tracing(trace, trace_content):
        status = drive(
            flow,
            None if given is ... and not earlier else given,
            path=place,
            run_id=run_id,
            model=model,
            budget=o.budget_of(max_usd, max_tokens, max_calls, earlier.budget if earlier else None),
            metadata=metadata,
            as_json=as_json,
            quiet=quiet,
            headless=headless,
        )
    raise typer.Exit(status)
