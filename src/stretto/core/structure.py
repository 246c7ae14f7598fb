"""What follows from a flow's fields: the flows in it, and the fingerprints by which a resume knows it again."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, get_origin

from .errors import NotRecordable
from .model import CompositeModel
from .options import is_tuning
from .traits import Traits, is_harmless
from .values import Json, codec, digest, plain

if TYPE_CHECKING:
    from .flow import AnyFlow

_CACHED_AS = "stretto.structure"  # not an identifier, so no field can have this name


class Definition:
    """The base of `Flow`, by which a flow is recognised among the values of another's fields."""

    name: str
    runs_own_code: ClassVar[bool] = False
    """It is a `@flow` function, whose code may start tasks, set timers and keep failures as values."""

    def declared_traits(self) -> Traits:
        raise NotImplementedError

    def skippable_callback(self) -> object:
        """A function among its fields that a resume need not call again, if the call that used it has finished."""
        return None


class PureCallable:
    """The base of a dataclass that is called like a function, and only computes a value from what it is given."""


class Outline(NamedTuple):
    """A flow's fingerprint, which covers its own fields, and the outlines of the flows in them."""

    name: str
    fingerprint: str
    children: tuple[Outline, ...]


class Structure(NamedTuple):
    """All that is worked out from a flow's fields. It is one pass, made once, since a flow may have thousands."""

    outline: Outline
    children: tuple[AnyFlow, ...]
    writes_in: tuple[str, ...]
    """The directories, relative to the working directory, in which this flow or one in it changes files."""
    placeholders: tuple[AnyFlow, ...]
    """The names in it that a `Team` has yet to replace with flows."""
    own_data: str
    """A digest of the data that the fingerprint knows only by its type, such as a `Decimal` or a pydantic model.

    It is empty if there is none, and is kept apart so that the fingerprints in runs of format 1 stay valid.
    """
    data_digests: tuple[tuple[str, str], ...]
    """The path and `own_data` of each flow in it that has some, itself included."""
    has_users_code: bool
    """It or a flow in it holds a function or a class, or is of a class that may do more than call other flows."""
    has_inline_code: bool
    """The same, leaving out what a resume need not run again: types, templates and each `skippable_callback`."""


def structure_of(flow: Definition) -> Structure:
    """A flow's structure, which is kept on the flow once it has been asked for."""
    structure: Structure | None = flow.__dict__.get(_CACHED_AS)
    if structure is None:
        structure = flow.__dict__[_CACHED_AS] = _work_out(flow)
    return structure


def outline_of(flow: Definition) -> Outline:
    """A flow's name and fingerprint, and those of every flow in it."""
    return structure_of(flow).outline


def _work_out(flow: Any) -> Structure:
    traits = flow.declared_traits()
    reader = _FieldReader()
    fingerprint = digest([type(flow).__name__, reader.fields(flow)])
    outlines = []
    writes_in: dict[str, None] = {}
    placeholders = {flow: None} if traits.is_placeholder else {}
    own_data = digest(reader.data) if reader.data else ""
    data_digests = [(flow.name, own_data)] if own_data else []
    has_users_code = reader.has_code or not is_harmless(type(flow))
    skippable = flow.skippable_callback()
    has_inline_code = any(callback is not skippable for callback in reader.callbacks) or not is_harmless(type(flow))
    for child in reader.children:
        inner = structure_of(child)
        outlines.append(inner.outline)
        has_users_code |= inner.has_users_code
        has_inline_code |= inner.has_inline_code
        writes_in.update(dict.fromkeys(inner.writes_in))
        placeholders.update(dict.fromkeys(inner.placeholders))
        for path, data_digest in inner.data_digests:
            data_digests.append((f"{flow.name}/{path}", data_digest))
    return Structure(
        Outline(flow.name, fingerprint, tuple(outlines)),
        tuple(reader.children),
        tuple(writes_in) if traits.writes_in is None else traits.writes_in,
        tuple(placeholders),
        own_data,
        tuple(data_digests),
        has_users_code,
        has_inline_code,
    )


def first_change(old: Json, new: Outline, above: str = "") -> str | None:
    """The path of the first flow that differs between a recorded outline and the present one."""
    name, fingerprint, children = old
    path = f"{above}{new.name}"
    if name != new.name:
        return f"{above}{name} (now {new.name})"
    if len(children) == len(new.children):
        for old_child, new_child in zip(children, new.children, strict=True):
            change = first_change(old_child, new_child, f"{path}/")
            if change:
                return change
    return None if fingerprint == new.fingerprint else path


@cache
def _identifying(kind: type) -> list[tuple[str, Any, Any]]:
    """Each field that a resumed run may not change: its name, its default, and the default that it once had."""
    fields = [field for field in dataclasses.fields(kind) if field.compare and not is_tuning(field)]
    return [(field.name, field.default, field.metadata.get("former_default", field.default)) for field in fields]


class _FieldReader:
    """Describes one flow's fields as JSON, and collects the flows and the other data that it meets in them."""

    def __init__(self) -> None:
        self.children: list[Any] = []
        self.data: list[Json] = []
        self.has_code = False
        self.callbacks: list[object] = []

    def fields(self, value: Any) -> Json:
        # A field at its default is left out, so that a release can add options without refusing stored runs.
        described = {}
        for name, default, former_default in _identifying(value.__class__):
            item = getattr(value, name)
            if item is not default and item != default and item != former_default:
                described[name] = self._describe(item)
        return described

    def _note_callback(self, callback: object) -> None:
        self.has_code = True
        self.callbacks.append(callback)

    def _describe(self, value: Any) -> Json:
        if value is None or type(value) in (str, int, float, bool):
            return value
        if isinstance(value, list | tuple):
            return [self._describe(item) for item in value]
        if isinstance(value, Definition):
            self.children.append(value)
            return value.name
        if hasattr(type(value), "complete"):  # the `Model` protocol: its name counts, and its endpoint and key do not
            if isinstance(value, CompositeModel):
                self._note_callback(value)
            return getattr(value, "name", type(value).__name__)
        if isinstance(value, PureCallable):
            self.has_code = True
            return _FieldReader().fields(value)
        if isinstance(value, type) or get_origin(value):
            self.has_code |= callable(value)
            with suppress(NotRecordable, TypeError, RuntimeError):  # a class with no schema is a callback
                return codec(value).adapter.json_schema()
        if callable(value):
            self._note_callback(value)
        if hasattr(type(value), "__dataclass_fields__"):
            return self.fields(value)
        if isinstance(value, Mapping):
            return {str(key): self._describe(item) for key, item in value.items()}
        if isinstance(value, set | frozenset):
            return sorted(map(str, value))
        if isinstance(value, os.PathLike | re.Pattern | Enum):
            return str(value)
        if not callable(value):
            with suppress(NotRecordable):  # what is not data, such as a client, counts by its type alone
                self.data.append(plain(value))
        return [getattr(value, "__name__", type(value).__name__), str(getattr(value, "version", ""))]
