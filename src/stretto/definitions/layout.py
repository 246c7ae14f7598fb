"""The order in which a diagram shows the flows in a pattern, read from the names of its fields.

Fields follow each other as they are declared, and the flows in one field stand side by side. The names below say
otherwise, in any pattern that uses them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..core import AnyFlow, Flow
from .code import own_name
from .formulas import Callback
from .kinds import parameters

_RANKS = {"input_guardrails": -2, "setup": -1, "critics": 1, "synthesizer": 2, "verify": 3, "output_guardrails": 4}
_IN_ORDER = ("steps", "input_guardrails", "output_guardrails")
_ALTERNATIVES = ("fallback", "spec", "agents")
_ATTACHED = ("tools", "instructions", "on_iteration", "relaxation", "distiller")
_AFTER_THE_LOOP = ("synthesizer", "reactor", "merge")
_LIMITS = ("max_iterations", "max_rounds", "max_checks")


class Entry(NamedTuple):
    key: str
    role: str
    flow: AnyFlow | None
    part: Any = None
    """The `Node` or the like that holds the flow."""

    @property
    def condition(self) -> str:
        return _condition(self.part)

    def names(self, field: str) -> list[Any]:
        return list(getattr(self.part, field, ()))


@dataclass
class Stage:
    """The flows of one field. `links`, `first` and `last` refer to them by position."""

    field: str
    entries: list[Entry]
    links: list[tuple[int, int, str]] = dataclasses.field(default_factory=list)
    first: list[int] = dataclasses.field(default_factory=list)
    last: list[int] = dataclasses.field(default_factory=list)

    @property
    def rank(self) -> int:
        return _RANKS.get(self.field, 0)

    @property
    def own(self) -> bool:
        """It is the pattern's work, and not a check around that."""
        return not self.field.endswith("_guardrails")

    @property
    def repeats(self) -> bool:
        return self.field not in _AFTER_THE_LOOP

    @property
    def answers(self) -> bool:
        """It gives the output although others come after it."""
        return self.field == "manager"


def stages(flow: AnyFlow) -> list[Stage]:
    found: list[Stage] = []
    for field in parameters(type(flow)):
        if field not in _ATTACHED and (entries := list(_entries(getattr(flow, field), field))):
            if field in _ALTERNATIVES and found:
                found[-1].entries += entries
            else:
                found.append(Stage(field, entries))
    for stage in found:
        _link(stage, flow)
    return sorted(found, key=lambda stage: stage.rank)


def attachments(flow: AnyFlow) -> tuple[list[str], list[tuple[str, AnyFlow]]]:
    """The names of a flow's plain tools, and the other flows that it may call on the side, with their fields."""
    names, others = [], []
    for field in _ATTACHED:
        for entry in _entries(getattr(flow, field, None), field):
            if entry.flow and entry.flow.children:
                others.append((field, getattr(entry.flow, "flow", entry.flow) if field == "tools" else entry.flow))
            elif entry.flow and field == "tools":
                names.append(entry.flow.name)
    return names, others


def rounds(flow: AnyFlow) -> str:
    limits = ((getattr(flow, field, None), field.removeprefix("max_")) for field in (*_LIMITS, "max_turns"))
    limit, unit = next(((limit, unit) for limit, unit in limits if isinstance(limit, int)), (0, ""))
    return f"up to {limit} {unit}" if limit > 1 and not hasattr(flow, "terminal") else ""


def _entries(value: Any, role: str, key: str = "") -> Iterator[Entry]:
    if isinstance(value, Flow):
        yield Entry(key, "" if role in ("flow", key, value.name) else role.replace("_", " "), value)
    elif isinstance(value, Mapping | list | tuple):
        for name, item in value.items() if isinstance(value, Mapping) else (("", item) for item in value):
            yield from _entries(item, role[:-1] if role.endswith("_guardrails") else "flow", str(name))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type | Callback):
        if "flow" in (fields := {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}):
            yield Entry(key, "", fields["flow"] if isinstance(fields["flow"], Flow) else None, value)
        else:
            yield from _entries(fields, role)


def _condition(part: Any) -> str:
    when = getattr(part, "when", None)
    text = when.formula.source if isinstance(when, Callback) else when if isinstance(when, str) else own_name(when)
    return f"if {'wanted' if text == '<lambda>' else text}" if when else ""


def _link(stage: Stage, flow: AnyFlow) -> None:
    places = {entry.key: index for index, entry in enumerate(stage.entries)}
    makers: dict[str, list[int]] = {}
    for index, entry in enumerate(stage.entries):
        for fact in entry.names("produces"):
            makers.setdefault(fact, []).append(index)
    links, feedback = [], []
    for index, entry in enumerate(stage.entries):
        links += [(index - 1, index, "")] if index and stage.field in _IN_ORDER else []
        links += [(places[name], index, "") for name in entry.names("deps") if name in places]
        links += [(maker, index, fact) for fact in entry.names("requires") for maker in makers.get(fact, ())]
        feedback += [(maker, index, fact) for fact in entry.names("uses") for maker in makers.get(fact, ())]
        for way in entry.names("transitions"):
            if hasattr(way, "event") and way.target in places:
                links.append((index, places[way.target], f"{way.event} {_condition(way)}"))
    every = range(len(stage.entries))
    sources, targets = {link[0] for link in links}, {link[1] for link in links}
    stage.links = links + feedback
    stage.first = [index for index in every if index not in targets] or [0]
    stage.last = [index for index in every if index not in sources] or [every[-1]]
    if getattr(flow, "initial", None) in places:
        stage.first = [places[vars(flow)["initial"]]]
        stage.last = [places[name] for name in getattr(flow, "terminal", ()) if name in places] or stage.last
