"""`stretto check`."""

import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from .. import definitions
from ..core.flow import AnyFlow
from . import options as o
from .errors import UsageError
from .flows import unrun
from .output import count, one_line, out, out_json, table


def check(
    targets: Annotated[list[str] | None, typer.Argument(metavar="FILE[:NAME]", help="The files, or flows.")] = None,
    schema: Annotated[bool, typer.Option("--schema", help="Print the JSON Schema of flow files instead.")] = False,
    as_json: o.AsJson = False,
) -> None:
    """Find mistakes without calling a model, and give the most model calls that each flow can make."""
    if schema:
        out_json(definitions.flow_schema())
        return
    if not targets:
        raise UsageError("there is nothing to check", fix="Name a file, as in `stretto check flow.yaml`.")
    needs: list[definitions.Need] = []
    with redirect_stdout(sys.stderr):
        flows = {name: flow for target in targets for name, flow in _flows(target, unrun(needs)).items()}
    calls = {name: definitions.most_calls(flow) for name, flow in flows.items()}
    untrusted = list(dict.fromkeys(map(str, needs)))
    if as_json:
        listed = [{"name": name, "most_calls": most} for name, most in calls.items()]
        out_json({"status": "valid", "flows": listed, "needs_trust": untrusted})
        return
    out(table([(one_line(name, 200), _bound(most)) for name, most in calls.items()]))
    for need in untrusted:
        out(f"Needs `stretto trust`: {need}", "yellow")
    out("No mistakes found.", "green")


def _flows(target: str, trusted: definitions.Trusted) -> dict[str, AnyFlow]:
    file, name = definitions.split_target(target)
    if file is None or target.endswith(f":{name}"):
        return {target: definitions.load(target, trusted=trusted)}
    return {f"{file}:{name}": flow for name, flow in definitions.load_team(file, trusted=trusted).members.items()}


def _bound(most: int | None) -> str:
    return "model calls not known in advance" if most is None else f"at most {count(most, 'model call')}"
