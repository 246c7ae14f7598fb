"""What identifies a definition, derived from its fields."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from functools import cache
from typing import Any, NamedTuple, TypeVar, get_origin

from .errors import NotRecordable
from .values import Json, codec, digest

T = TypeVar("T")


def tuning(default: T, **options: Any) -> T:
    """A field that a resumed run may change: a budget, a timeout, a limit on concurrency or a credential."""
    field: T = dataclasses.field(default=default, metadata={"tuning": True}, **options)
    return field


class Outline(NamedTuple):
    """A flow's fingerprint, which covers its own fields, and those of the flows in them."""

    name: str
    fingerprint: str
    children: tuple[Outline, ...]


class Structure(NamedTuple):
    """All that is worked out from a flow's fields. It is one pass, made once, since a flow may have thousands."""

    outline: Outline
    children: tuple[Any, ...]
    writes_in: tuple[str, ...]
    references: tuple[Any, ...]


def structure_of(flow: Any) -> Structure:
    children: list[Any] = []
    fingerprint = digest([type(flow).__name__, _fields(flow, children)])
    return Structure(
        Outline(flow.name, fingerprint, tuple(child.outline for child in children)),
        tuple(children),
        tuple({directory: None for child in children for directory in child.writes_in}),
        tuple({reference: None for child in children for reference in child.references}),
    )


def first_change(old: Json, new: Outline, above: str = "") -> str | None:
    """The path of the first flow that differs between a recorded outline and the present one."""
    name, fingerprint, children = old
    path = f"{above}{new.name}"
    if name != new.name:
        return f"{above}{name} (now {new.name})"
    if len(children) == len(new.children):
        for pair in zip(children, new.children, strict=True):
            if change := first_change(*pair, f"{path}/"):
                return change
    return None if fingerprint == new.fingerprint else path


@cache
def _identifying(kind: type) -> list[tuple[str, Any]]:
    return [(f.name, f.default) for f in dataclasses.fields(kind) if f.compare and not f.metadata.get("tuning")]


def _fields(value: Any, children: list[Any]) -> Json:
    # A field at its default is left out, so that a release can add options without refusing stored runs.
    described = {}
    for name, default in _identifying(value.__class__):
        if (item := getattr(value, name)) is not default and item != default:
            described[name] = _describe(item, children)
    return described


def _describe(value: Any, children: list[Any]) -> Json:
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, list | tuple):
        return [_describe(item, children) for item in value]
    if hasattr(type(value), "outline"):
        children.append(value)
        return value.name
    if hasattr(type(value), "complete"):  # a model counts by name; its endpoint and key do not
        return getattr(value, "name", type(value).__name__)
    if hasattr(type(value), "__dataclass_fields__"):
        return _fields(value, children)
    if isinstance(value, type) or get_origin(value):
        with suppress(NotRecordable, TypeError, RuntimeError):  # a class with no schema is a callback, known by name
            return codec(value).adapter.json_schema()
    if isinstance(value, Mapping):
        return {str(key): _describe(item, children) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    if isinstance(value, os.PathLike | re.Pattern | Enum):
        return str(value)
    return [getattr(value, "__name__", type(value).__name__), str(getattr(value, "version", ""))]
