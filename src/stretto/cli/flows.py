"""The flow that a command is about: loading it, and finding it again from a stored run."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from typing import Any, Literal

import typer

from .. import definitions
from ..core.flow import AnyFlow, Flow
from ..core.values import Json
from ..definitions.team import named_as
from .errors import UsageError
from .output import say

Moment = Literal["start", "answer", "both"]


def interactive() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()


def load_flow(target: str, *, headless: bool = False) -> AnyFlow:
    """On a terminal, this asks about whatever the definition needs to be trusted with."""
    with redirect_stdout(sys.stderr):
        return definitions.load(target, trusted=_ask_to_trust if interactive() and not headless else ())


def load_flows(target: str) -> list[AnyFlow]:
    """The flow that a target names, or all those of a file."""
    with redirect_stdout(sys.stderr):
        return definitions.load_all(target, trusted=_ask_to_trust if interactive() else ())


def _ask_to_trust(need: definitions.Need) -> bool:
    say(str(need), "yellow")
    return typer.confirm("Trust it, from now on?", err=True) and bool(definitions.trust(need))


def unrun(needs: list[definitions.Need]) -> definitions.Trusted:
    """Trust for a flow that is only looked at: all but Python code, which loading would run. `needs` gets the rest."""

    def note(need: definitions.Need) -> bool:
        needs.append(need)
        return need.kind != "python"

    return note


def origin(target: str) -> dict[str, Json]:
    """The metadata from which `resume` finds a run's flow, and the folder that its tools work in."""
    file, name = definitions.split_target(target)
    return {"target": f"{file.expanduser().resolve()}:{name}" if file else name, "cwd": os.getcwd()}  # noqa: PTH109


def short_name(target: str) -> str:
    """A name for a flow that stays the same wherever its file is."""
    file, name = definitions.split_target(target)
    return f"{file.stem}:{name}" if file else name


def title_of(flow: AnyFlow, target: str | None) -> str:
    """What to call a flow on the screen: its name or, if it was given none, that of its variable or file.

    The flow is not renamed, because Python code must be able to resume the same run.
    """
    return named_as(short_name(target).removesuffix(":main"), flow).name if target else flow.name


def flow_of(metadata: Mapping[str, Json], *, headless: bool) -> AnyFlow:
    """The flow that a stored run's metadata names. This moves to the folder that the run began in."""
    with suppress(KeyError, OSError):  # the run may have come from another machine
        os.chdir(metadata["cwd"])
    if "target" in metadata:
        return dressed(load_flow(metadata["target"], headless=headless), metadata)
    if "mcp" in metadata:
        from ..integrations.mcp.catalogue import rebuilt

        return rebuilt(metadata["mcp"])
    raise UsageError("the run does not say which file its flow is in", fix="Name it with --flow FILE:NAME.")


def dressed(flow: AnyFlow, metadata: Mapping[str, Json]) -> AnyFlow:
    """The flow with what the options of `run` put around it."""
    if metadata.get("allow") or metadata.get("sandbox"):
        from ..workspace.place import Workspace

        flow = Workspace(flow, allow=metadata.get("allow"), sandbox=metadata.get("sandbox"))
    if confirm := metadata.get("confirm"):
        flow = Confirmed(flow, confirm, name="confirm")
    return flow


@dataclass(frozen=True, eq=False, repr=False)
class Confirmed(Flow[Any, Any]):
    """Asks a person before a flow starts, or before its answer is released."""

    flow: AnyFlow
    moment: Moment

    @property
    def input_type(self) -> Any:
        return self.flow.input_type

    async def execute(self, input: Any) -> Any:
        from ..patterns.approval import Approval

        if self.moment != "answer":
            input = await Approval(f"Start {self.flow.name}?", name="start")(input)
        output = await self.flow(input)
        return output if self.moment == "start" else await Approval("Release this answer?", name="answer")(output)
