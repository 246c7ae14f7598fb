"""How values become JSON, digests and values again."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy, deepcopy
from functools import cached_property, lru_cache
from hashlib import sha256
from operator import length_hint
from typing import TYPE_CHECKING, Any, TypeAlias, get_args, get_origin

from ..text.strings import utf8
from .errors import NotRecordable, describe
from .model import Message

if TYPE_CHECKING:
    from _hashlib import HASH

    from pydantic import TypeAdapter, ValidationError

Json: TypeAlias = Any
_SCALARS = frozenset({str, int, bool, type(None)})
_KEY_LENGTH = 20
_LONG_ITEM = 10_000
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def plain(value: object) -> Json:
    """A JSON copy of `value` that is the same in every process."""
    try:
        return value if type(value) is str else _plain(value)
    except (ValueError, TypeError, RecursionError) as error:
        fix = "Pass data between flows, and connections and clients as deps=."
        raise NotRecordable(f"this value cannot be written as JSON ({describe(error)})", fix=fix) from None


def _plain(value: Any) -> Json:
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind is dict:  # the usual cases first, since this runs on every input and output
        return {k if type(k) is str else as_text(k): v if type(v) is str else _plain(v) for k, v in value.items()}
    if kind is list or isinstance(value, list | tuple):
        return [item if type(item) is str else _plain(item) for item in value]
    if isinstance(value, str):
        return str.__str__(value)
    if kind is float:
        return value if math.isfinite(value) else str(value)
    if isinstance(value, Mapping):
        return _plain(dict(value))
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=_canonical)
    if isinstance(value, Message):
        return _plain(value.to_json())
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump"):
        return _plain(value.model_dump())  # Python mode keeps sets as sets, so that they get sorted
    if isinstance(value, Iterator):
        raise TypeError(f"reading a {kind.__name__} would use it up; make it a list")
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, bytes_mode="base64")


def snapshot(value: Any) -> Any:
    """A copy of a value, of the same type, that no later change to the original reaches."""
    kind = type(value)
    if kind in _SCALARS or kind is float or isinstance(value, str):
        return value
    if kind is dict:  # by hand for the usual cases, where `deepcopy` takes several times as long
        return {key: snapshot(item) for key, item in value.items()}
    if kind is list:
        return [snapshot(item) for item in value]
    try:
        return deepcopy(value)
    except TypeError:  # a view such as `mappingproxy`, or data that keeps a lock or a client in a private attribute
        return snapshot(dict(value)) if isinstance(value, Mapping) else copy(value)


def convertible(value: Any) -> Json:
    """`plain(value)`, if a function that names the value's type would get it back from that. Else `NotRecordable`."""
    data = plain(value)
    if type(value) in _SCALARS or isinstance(value, str | Message) or data == value:
        return data
    if isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            convertible(item)
        return data
    with suppress(ValueError):
        if codec(type(value)).coerce(data) == value:
            return data
    fix = f"Start the flow with a function whose one parameter is annotated {type(value).__name__}, or pass plain data."
    raise NotRecordable(f"this {type(value).__name__} would come back different from its JSON", fix=fix)


def as_text(value: object) -> str:
    """Text as it is, and anything else as JSON."""
    data = plain(value)
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def hashed(*parts: str) -> str:
    """A digest of some texts, short enough to be a key."""
    return sha256("\0".join(parts).encode("utf-8", "surrogatepass")).hexdigest()[:_KEY_LENGTH]


def hashed_json(scope: str, name: str, data: Json) -> str:
    """A digest of a JSON value under a name in a scope."""
    if type(data) is str:
        return hashed(scope, name, stand_in(data))
    return _hashed_in_pieces(f"{scope}\0{name}\0", data)


def _hashed_in_pieces(prefix: str, data: Json) -> str:
    """The JSON of a collection of long texts is never made whole, which would take twice their memory again."""
    hasher = sha256(prefix.encode("utf-8", "surrogatepass"))
    for piece in _canonical_pieces(data):
        hasher.update(piece.encode())
    return hasher.hexdigest()[:_KEY_LENGTH]


def _canonical_pieces(data: Json) -> Iterator[str]:
    if type(data) is list and _are_long(data):
        for index, item in enumerate(data):
            yield "," if index else "["
            yield _canonical(item)
        yield "]"
    elif type(data) is dict and _are_long(data.values()):
        for index, name in enumerate(sorted(data)):
            yield "," if index else "{"
            yield f"{_canonical(name)}:"
            yield _canonical(data[name])
        yield "}"
    else:
        yield _canonical(data)


def _are_long(items: Collection[Json]) -> bool:
    return sum(map(length_hint, items)) > _LONG_ITEM * len(items)


@dataclasses.dataclass(frozen=True)
class PartsDigest:
    """`hashed`, for parts that come a few at a time."""

    _hasher: HASH

    @staticmethod
    def of(parts: Sequence[str]) -> PartsDigest:
        """The digest of the first parts, of which there is at least one."""
        return PartsDigest(sha256("\0".join(parts).encode("utf-8", "surrogatepass")))

    def extended(self, parts: Sequence[str]) -> PartsDigest:
        """The digest with more parts."""
        return PartsDigest(_fed(self._hasher, "\0".join(["", *parts])))

    def key(self) -> str:
        """What `hashed` gives for all the parts."""
        return self._hasher.hexdigest()[:_KEY_LENGTH]


@dataclasses.dataclass(frozen=True)
class ListDigest:
    """`hashed_json`, for a list whose items come a few at a time."""

    _hasher: HASH
    _separator: str = ""

    @staticmethod
    def under(scope: str, name: str) -> ListDigest:
        """The digest of a list that has no items yet."""
        return ListDigest(_fed(sha256(), f"{scope}\0{name}\0["))

    def extended(self, items: Sequence[Json]) -> ListDigest:
        """The digest with one or more further items."""
        return ListDigest(_fed(self._hasher, self._separator + _canonical(items)[1:-1]), ",")

    def key(self) -> str:
        """What `hashed_json` gives for the whole list."""
        return _fed(self._hasher, "]").hexdigest()[:_KEY_LENGTH]


def _fed(hasher: HASH, text: str) -> HASH:
    longer = hasher.copy()
    longer.update(text.encode("utf-8", "surrogatepass"))
    return longer


_last_long = ("", "")


def stand_in(text: str) -> str:
    """Short text that identifies `text`. A long input is usually the prompt next, so the last is not hashed twice."""
    global _last_long
    if len(text) < 1000:
        return "'" + text
    last_text, short = _last_long  # read once, since another thread may replace it
    if last_text is not text:
        short = "#" + sha256(utf8(text)).hexdigest()
        _last_long = (text, short)
    return short


def digest(data: Json) -> str:
    """A digest of a JSON value."""
    return hashed(stand_in(data)) if type(data) is str else _hashed_in_pieces("", data)


def problems(error: ValidationError) -> str:
    """A validation error in one line, for a person or a model."""
    found = [(".".join(map(str, item["loc"])), item["msg"]) for item in error.errors()[:10]]
    return "; ".join(f"{where}: {what}" if where else what for where, what in found)


class Codec:
    """Carries values of one annotation to JSON and back. With `Any`, only plain JSON passes."""

    def __init__(self, annotation: Any = Any) -> None:
        self.annotation = annotation

    @cached_property
    def adapter(self) -> TypeAdapter[Any]:
        """Pydantic's validator for the type. Raises `NotRecordable` if it can make none."""
        from pydantic import ConfigDict, PydanticUserError, TypeAdapter

        try:
            binary = bytes in (self.annotation, *get_args(self.annotation))
            config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64") if binary else None
            return TypeAdapter(self.annotation, config=config)
        except PydanticUserError as error:
            fix = "Use a pydantic model, a dataclass or plain data. Connections and clients go in deps=."
            raise NotRecordable(f"{self} cannot be written as JSON ({error.message.split('. ')[0]})", fix=fix) from None

    def __str__(self) -> str:
        return self.annotation.__name__ if isinstance(self.annotation, type) else str(self.annotation)

    def check(self) -> None:
        """Raise `NotRecordable` if no value of this type could be recorded."""
        if self.annotation not in (Any, *_SCALARS):
            _ = self.adapter

    def coerce(self, value: Any) -> Any:
        """`value` as this type, converted if it is that type's JSON form. Raises `ValueError` if it is neither."""
        if self.annotation is Any or type(value) is self.annotation:
            return value
        from pydantic import ValidationError

        try:
            return self.adapter.validate_python(value, by_name=True)
        except ValidationError as error:
            raise ValueError(problems(error)) from None

    def dump(self, value: Any) -> Json:
        """The JSON that `load` turns back into `value`. Raises `NotRecordable` if anything would be lost."""
        if type(value) in _SCALARS and (self.annotation is Any or self.annotation is type(value)):
            return value
        name = type(value).__name__
        if self.annotation is Any:
            data = plain(value)
            if data == value:
                return data
            raise NotRecordable(f"this {name} is not plain JSON", fix=f"Annotate it, as in `def f(x) -> {name}`.")
        try:
            typed = self.coerce(value)
            data = self.adapter.dump_python(typed, mode="json", round_trip=True, by_alias=False, warnings="error")
            problem = "" if self.load(data) == typed else "it comes back different"
        except ValueError as error:
            problem = str(error)
        if problem:
            fix = "Annotate the value's exact type, and keep secrets and private attributes out of it."
            raise NotRecordable(f"this {name} cannot be recorded as {self}: {problem}", fix=fix)
        return data

    def dump_exactly(self, value: Any) -> Json:
        """Like `dump`, but equal is not enough: an enum must stay one, and a field that was not set must stay so."""
        if type(value) in _SCALARS and (self.annotation is Any or self.annotation is type(value)):
            return value
        if self.annotation is Any:
            data = plain(value)
        else:
            data = self.adapter.dump_python(
                value, mode="json", round_trip=True, by_alias=False, exclude_unset=True, warnings="error"
            )
        if not _is_alike(self.load(data), value):
            raise NotRecordable(f"this {type(value).__name__} would come back different from its JSON")
        return data

    def accept(self, value: Any) -> Json:
        """The JSON of a value that a person gave. Raises `ValueError` if it is not of this type."""
        try:
            return self.dump(self.coerce(value))
        except NotRecordable as error:
            raise ValueError(error.message) from None

    def load(self, data: Json) -> Any:
        """A fresh value, which shares nothing with the journal."""
        if _is_of_type(data, self.annotation):
            return plain(data)
        return self.adapter.validate_json(json.dumps(data), by_name=True, by_alias=False)


def _is_alike(one: Any, other: Any) -> bool:
    """Whether two values are equal, and of the same types throughout. Within an object, its `repr` has to tell."""
    if type(one) is not type(other) or one != other:
        return False
    if type(one) is dict:
        return all(map(_is_alike, one, other)) and all(map(_is_alike, one.values(), other.values()))
    if type(one) in (list, tuple):
        return all(map(_is_alike, one, other))
    return type(one) is str or repr(one) == repr(other)


def _is_of_type(data: Json, annotation: Any) -> bool:
    """Whether JSON plainly is a value of that type as it stands. Its texts then need not be copied."""
    if annotation is Any or (type(data) is annotation and annotation in _SCALARS):
        return True
    if type(data) is list and get_origin(annotation) is list:
        return all(_is_of_type(item, item_type) for item_type in get_args(annotation) for item in data)
    return False


def codec(annotation: Any) -> Codec:
    """The codec of an annotation, shared where it can be, since building one takes far longer than using it."""
    return _shared(annotation) if isinstance(annotation, type) else Codec(annotation)


_shared = lru_cache(maxsize=1024)(Codec)
