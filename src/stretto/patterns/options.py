"""Checks on patterns' options, and the sums behind `max_calls`."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping

from ..core import AnyFlow, FlowLike, as_flow, by_name, suggest

Count = Callable[[AnyFlow], int | None]
"""Gives the most model calls that one call of a flow can make, or `None` if that is unknown."""


def require_choice(flow: AnyFlow, *names: str) -> None:
    """Refuse a field whose value is not among those of its `Literal` annotation."""
    annotations = {field.name: str(field.type) for field in dataclasses.fields(flow)}
    for name in names:
        allowed, given = re.findall(r"['\"]([\w-]+)['\"]", annotations[name]), getattr(flow, name)
        flow._require(given in allowed, f"{name}={given!r} is not an option", suggest(str(given), allowed))


def require_range(flow: AnyFlow, name: str, least: float, most: float = float("inf")) -> None:
    """Refuse a field that is set to anything but a number in range."""
    if (given := getattr(flow, name)) is not None:
        span = f"from {least:g} up" if most == float("inf") else f"from {least:g} to {most:g}"
        fits = type(given) in (int, float) and least <= given <= most
        flow._require(fits, f"{name}={given!r} is out of range", f"Use a number {span}.")


def set_flows(flow: AnyFlow, *names: str, idempotent: bool = False) -> None:
    """Make a flow of each slot that is filled. A function that only judges is `idempotent`."""
    slots = {name: getattr(flow, name) for name in names}
    flow._set(**{name: as_flow(slot, idempotent=idempotent) for name, slot in slots.items() if slot is not None})


def members(given: FlowLike | Iterable[FlowLike] | Mapping[str, FlowLike]) -> dict[str, AnyFlow]:
    """One flow or several, by name. In a list a name may come again, and is then numbered, as in `critic#2`."""
    if isinstance(given, Mapping):
        return by_name(given)
    named: dict[str, AnyFlow] = {}
    seen: dict[str, int] = {}
    for member in map(as_flow, given if isinstance(given, Iterable) and not isinstance(given, str) else [given]):
        seen[member.name] = seen.get(member.name, 0) + 1
        named[member.name if seen[member.name] == 1 else f"{member.name}#{seen[member.name]}"] = member
    return named


def total(*parts: int | None, times: int = 1) -> int | None:
    """A sum of calls, which is unknown if any part is."""
    return None if None in parts else times * sum(part or 0 for part in parts)


def largest(parts: Iterable[int | None]) -> int | None:
    return None if None in (every := list(parts)) else max(part or 0 for part in every)
