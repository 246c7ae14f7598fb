"""The flows that an assistant can have: those it names, and those it writes."""

from __future__ import annotations

import inspect
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ... import definitions
from ...agents.output import schema_of
from ...agents.tools import can_write
from ...core import AnyFlow, DefinitionError, Flow, Json, as_text, ask, plain, suggest
from ...definitions import kinds
from ...models.resolve import TIERS
from . import limits

NOTATION = (
    'A flow is a name or {pattern: fields}. A function is {"expression": JINJA} or {"template": JINJA}. '
    "Other shapes, such as node, have fields of their own: ask for them as for a pattern."
)


class Catalogue:
    """Serves each `FILE[:NAME]` under its name, or else the file's.

    The rest of a file is not served, so that the step behind an approval cannot be run without it.
    """

    def __init__(self, targets: Sequence[str]) -> None:
        self.targets: list[str] = []
        self.served: dict[str, AnyFlow] = {}
        for target in targets:
            file, member = definitions.split_target(target)
            self.targets.append(f"{file.expanduser().resolve()}:{member}" if file else member)
            if (name := file.stem if file and member == "main" else member) in self.served:
                raise DefinitionError(f'two served flows are named "{name}"', path=target, fix="Rename one.")
            self.served[name] = definitions.load(target)

    def listing(self) -> dict[str, Json]:
        agents = {name: agent.description for name, agent in definitions.find_agents().items() if agent.trusted}
        flows = {}
        for name in definitions.bundled_flows():
            with suppress(DefinitionError):  # it uses an agent that the project has replaced, and is not trusted
                flows[name] = _about(definitions.load(name))
        flows |= {name: _about(flow) for name, flow in self.served.items()}
        patterns = {name: _summary(kind) for name, kind in kinds.patterns().items()}
        return {"flows": flows, "agents": agents, "patterns": patterns}

    def build(self, request: dict[str, Json]) -> AnyFlow:
        """The flow for `{"flow": name}` or `{"definition": data}`. This runs nothing."""
        if "definition" in request:
            return self._written(request["definition"])
        if (name := request["flow"]) in self.served:
            return self.served[name]
        known = [*definitions.bundled_flows(), *definitions.find_agents()]
        if name not in known or definitions.split_target(name)[0]:  # never a path, which could be Python
            raise DefinitionError(f'there is no flow or agent "{name:.80}"', fix=suggest(name, [*self.served, *known]))
        flow = definitions.load(name)
        return _permitted(flow, [], name) if can_write(flow, unasked=True) else flow

    def _written(self, data: Json) -> AnyFlow:
        commands: list[str] = []

        def can_be_approved(need: definitions.Need) -> bool:
            commands.append(need.summary)
            return need.kind == "command"

        limits.check_data(data)
        flow = definitions.from_data(data, trusted=can_be_approved, functions=self.served)
        filed = [agent.model for agent in definitions.find_agents().values() if agent.trusted]
        allowed = [*TIERS, *filed, *limits.models_in(self.served.values())]
        if chosen := [model for model in limits.models_in([flow]) if model not in allowed]:
            fix = f"Leave it out, or use a tier: {', '.join(TIERS)}."
            raise definitions.Untrusted(f"an inline definition cannot choose the model {chosen[0]!s:.80}", fix=fix)
        # An approval inside it does not count, since the assistant chose its wording.
        return _permitted(flow, commands, data) if commands or can_write(flow) else flow


def rebuilt(origin: dict[str, Json]) -> AnyFlow:
    """The flow of a run that the server began, from its `metadata["mcp"]`."""
    return Catalogue(origin["targets"]).build(origin)


def _permitted(flow: AnyFlow, commands: list[str], shown: Json) -> AnyFlow:
    does = "; ".join(dict.fromkeys(commands)) or "can change files or run commands"
    return Permitted(flow, f"The assistant wants to start a flow that {does}. Allow it?", shown, name=flow.name)


@dataclass(frozen=True, eq=False, repr=False)
class Permitted(Flow[Any, Any]):
    """Starts a flow once a person has seen what it is, and its input, and has said yes."""

    flow: AnyFlow
    question: str
    shown: Json

    @property
    def input_type(self) -> Any:
        return self.flow.input_type

    async def execute(self, input: Any) -> Any:
        answer = await ask("approval", self.question, check=_no_edit, value={"flow": self.shown, "input": plain(input)})
        answer.require("the flow")
        return await self.flow(input)


def _no_edit(value: Json) -> Json:
    raise ValueError("this can only be approved or rejected")


def pattern_help(name: str) -> dict[str, Json]:
    """The fields of a pattern, or of a part of one such as `node`, in far fewer tokens than their JSON Schema."""
    schemas = definitions.flow_schema()["definitions"]
    if not (schema := schemas.get(f"{name}_fields")):
        raise DefinitionError(f'there is no pattern "{name:.80}"', fix=suggest(name, kinds.patterns()))
    fields = {}
    for field, about in schema["properties"].items():
        default = f" = {as_text(about['default'])}" if "default" in about else ""
        fields[field] = f"{_shape(about)}{default:.80}. {about.get('description', '')}".strip()
    contract = inspect.getdoc(kinds.patterns()[name]) if name in kinds.patterns() else None
    return {"about": contract, "fields": fields, "required": schema.get("required"), "notation": NOTATION}


def _shape(schema: Json) -> str:
    if not isinstance(schema, dict):
        return "any"
    if options := schema.get("anyOf"):
        return "|".join(dict.fromkeys(_shape(option) for option in options if "properties" not in option))
    if "enum" in schema:
        return "|".join(map(json.dumps, schema["enum"]))
    if "items" in schema:
        return f"[{_shape(schema['items'])}]"
    if schema.get("additionalProperties"):
        return f"{{name: {_shape(schema['additionalProperties'])}}}"
    return str(schema.get("$ref") or schema.get("type", "any")).rpartition("/")[2].removesuffix("_fields")


def _summary(kind: object) -> str:
    return " ".join((inspect.getdoc(kind) or "").partition("\n\n")[0].split())


def _about(flow: AnyFlow) -> Json:
    if flow.input_type in (Any, str):
        return flow.description
    return {"description": flow.description, "input": schema_of(flow.input_type)}
