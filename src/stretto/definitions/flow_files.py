"""A flow file: its members, and what each name in it refers to."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from ..agents.agent import Agent
from ..agents.tools import can_write
from ..core import AnyFlow, DefinitionError, Flow, Json, as_flow, suggest
from ..workspace.bundle import FLOWS, bundled_agent
from ..workspace.tools import TOOLS
from .agent_files import AgentFile, agent_document, find_agents
from .code import imported
from .documents import Document, Where, parse_document, read_text, shown
from .kinds import Parameter, Slot, form_of, helpers, kind_names, parameters, snake
from .needs import Kind, Trusted, require
from .reading import Reader, fields_of
from .team import Team

SECTIONS = ("agents", "flows")
FLOW = Slot(flow=True, function=True)


def settings() -> dict[str, Parameter]:
    """What may stand at the top of a file, beside its sections."""
    return {name: parameter for name, parameter in parameters(Team).items() if not parameter.positional}


class FlowFile(Reader):
    """A name is a member, something supplied, Python code, a tool, an agent, a bundled flow or a helper: in order."""

    def __init__(
        self, document: Document, trusted: Trusted, supplied: Mapping[str, Any], opened: tuple[AgentFile, ...] = ()
    ) -> None:
        super().__init__(document, trusted, supplied)
        self._opened = opened
        self._declared: dict[str, tuple[Json, Where]] = {}
        self._members: dict[str, AnyFlow] = {}
        self._filed: dict[str, AnyFlow] = {}
        self._open: list[str] = []

    def flow(self, name: str) -> AnyFlow:
        """A member or, if the document is one flow and not a whole file, that flow."""
        data = self.document.data
        if isinstance(data, Mapping) and data.keys() & SECTIONS and not form_of(data, FLOW)[0]:
            return self.team()[name]
        return as_flow(self.value(data, FLOW, ()))

    def team(self) -> Team:
        data = self.document.data
        if not isinstance(data, Mapping) or not data:
            raise self.document.error((), "this defines no agents or flows", "Begin with `agents:` or `flows:`.")
        for key in data:
            if key not in (known := [*SECTIONS, *settings()]) and key != "$schema":
                fix = suggest(str(key).lower().replace("patterns", "flows"), known)
                raise self.document.error((key,), f'a flow file has no section "{key}"', fix)
        for section in SECTIONS:
            if not isinstance(members := data.get(section) or {}, Mapping):
                raise self.document.error((section,), f"{section} is not a mapping", "Put a name before each.")
            for name, (_, where) in (declared := fields_of(members, (section,))).items():
                if name in self._declared:
                    raise self.document.error(where, f'an agent and a flow are both named "{name}"', "Rename one.")
            self._declared |= declared
        agents, flows = ({name: self._member(name) for name in data.get(section) or {}} for section in SECTIONS)
        fields = fields_of({key: data[key] for key in data if key in settings()}, ())
        with self.at((), fields):
            return Team(agents, flows, **self.arguments(Team, fields))

    def need(self, kind: Kind, what: str, where: Where, content: str = "") -> None:
        if self.trusted is False or self.document.file not in FLOWS.values():
            super().need(kind, what, where, content)

    def _member(self, name: str) -> AnyFlow:
        if name not in self._members:
            data, where = self._declared[name]
            file = self.document.file
            called = name if name != "main" else file.stem if file else ""
            self._open.append(name)
            with self.at(where):
                refers = (
                    form_of(data, FLOW)[0] if isinstance(data, Mapping) else data != name and self.is_flow(str(data))
                )
                if where[0] == "agents" and not refers:
                    fields = data if isinstance(data, Mapping) else {"instructions": data}
                    flow = self.build(Agent, fields_of(fields, where), where, name)
                else:
                    flow = as_flow(self.value(data, FLOW, where, called))
                    borrowed = isinstance(data, str) or ("use" in data and "name" not in data)
                    flow = flow.replace(name=name) if borrowed and name not in ("main", flow.name) else flow
            self._members[self._open.pop()] = flow
        return self._members[name]

    @cached_property
    def _agent_files(self) -> dict[str, AgentFile]:
        return find_agents()

    def is_flow(self, name: str) -> bool:
        return name in self._declared or isinstance(self.supplied.get(name), Flow) or name in self._agent_files

    def lookup(self, name: str, slot: Slot, where: Where) -> Any:
        among_tools = "tools" in where[-3:]
        builtin = name.lower() if among_tools else name
        if slot.flow and name in self._declared and name not in self._open and not (among_tools and name in TOOLS):
            return self._member(name)
        attribute = name.rpartition(":")[2]
        for supplied in (name, attribute, snake(attribute)) if ":" in name else (name,):
            if supplied in self.supplied:
                return self._fitting(self.supplied[supplied], name, slot, where)
        if ":" in name:
            return self._fitting(self.python(name, slot, where), name, slot, where)
        if slot.flow and (builtin in TOOLS or name in self._agent_files or name in FLOWS):
            with self.at(where):
                flow = TOOLS[builtin] if builtin in TOOLS else self.installed(name)
            if can_write(flow):
                self.need("command", f"uses {flow.name}, which can change files or run commands", where)
            return flow
        if slot.function and name in helpers():
            return helpers()[name]
        return self.unknown(name, slot, where)

    def python(self, reference: str, slot: Slot, where: Where) -> Any:
        self.need("python", f"runs the Python code {reference}", where)
        with self.at(where):
            return imported(reference, self.document.file and self.document.file.parent)

    def _fitting(self, value: Any, name: str, slot: Slot, where: Where) -> Any:
        wants_code = (slot.flow or slot.function) and not (slot.classes or slot.anything or slot.a_type)
        if wants_code and not callable(value):
            raise self.document.error(where, f"{name} is not a flow or a function", "Name one that is.")
        return value

    def unknown(self, name: str, slot: Slot, where: Where) -> Any:
        if slot.flow and name in self._open:
            circle = " -> ".join([*self._open[self._open.index(name) :], name])
            raise self.document.error(where, f"a flow contains itself: {circle}", "Use `loop` to repeat one.")
        what, known = "function, model or type", [*self.supplied, *(helpers() if slot.function else ())]
        if slot.flow and "tools" in where[-3:]:
            what, known = "tool", [*TOOLS, *self.supplied, *self._declared]
        elif slot.flow:
            what, known = "agent or flow", [*self._declared, *self._agent_files, *FLOWS, *known]
        fix = suggest(name, [other for other in known if other not in self._open])
        if slot.flow and name in kind_names():
            fix = f"That is a pattern, so write {{{name}: {{...}}}}."
        elif not fix.startswith("Did"):
            fix += " Python code is named as file.py:name, or supplied in functions=."
            fix += " A condition is written {expression: ...}." * (slot.function and not name.isidentifier())
        raise self.document.error(where, f'there is no {what} "{name:.80}"', fix)

    def installed(self, name: str) -> AnyFlow:
        """The agent of that name or, if there is none, the bundled flow."""
        if name in self._agent_files:
            return self.agent(self._agent_files[name])
        document = parse_document(read_text(FLOWS[name]), FLOWS[name])
        return self._nested(document, self.trusted, self._opened).flow("main")

    def _nested(self, document: Document, trusted: Trusted, opened: tuple[AgentFile, ...]) -> FlowFile:
        reader = type(self)(document, trusted, self.supplied, opened)
        reader._filed, reader._agent_files, reader._nesting = self._filed, self._agent_files, self._nesting
        return reader

    def agent(self, file: AgentFile) -> AnyFlow:
        """The agent in a file. The user's own may do anything, and a project's once it is trusted as it now is."""
        if file.scope == "bundled":
            return bundled_agent(file.name)
        if file in self._opened:
            raise DefinitionError(f'the agent "{file.name}" is among its own tools', fix="Remove it from them.")
        if file.name not in self._filed:
            if file.error:
                raise file.error
            if file.scope == "project":
                require(file.need, self.trusted, lambda: shown(file.path))
            trusted = True if file.trusted else self.trusted
            reader = self._nested(agent_document(file.path, file.text), trusted, (*self._opened, file))
            self._filed[file.name] = reader.only_agent()
        return self._filed[file.name]

    def only_agent(self) -> AnyFlow:
        """The document as one agent's fields."""
        agent: AnyFlow = self.build(Agent, fields_of(self.document.data, ()), ())
        return agent
