"""The subsets of JSON Schema to which hosted providers can bind decoding."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_RANGES = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
_BOUNDS = _RANGES | {"minItems", "maxItems", "uniqueItems", "minLength", "maxLength", "pattern", "format"}
_NOTES = {"default", "examples", "discriminator", "deprecated", "readOnly", "writeOnly", "$schema", "$id", "$comment"}
_PLAIN = {"type", "enum", "const", "title", "description", "required", "additionalProperties"}


class Dialect(NamedTuple):
    bounds: frozenset[str]
    """The bounds on values that it enforces."""
    optional: bool
    """Whether a property may be left out."""


OPENAI = Dialect(_RANGES | {"minItems", "maxItems", "pattern"}, optional=False)
ANTHROPIC = Dialect(frozenset(), optional=True)


class _NotStrict(Exception):
    pass


def strict(schema: Mapping[str, Any], dialect: Dialect) -> tuple[dict[str, Any] | None, bool]:
    """The schema in a dialect, and whether it kept every bound.

    It is `None` where the dialect would change the meaning, as by emptying a dict or forcing an optional field.
    """
    dropped: list[str] = []
    try:
        return _convert(schema, dialect, dropped), not dropped
    except _NotStrict:
        return None, False


def _convert(node: Any, dialect: Dialect, dropped: list[str]) -> dict[str, Any]:
    if not isinstance(node, Mapping) or not node.keys() & {"type", "enum", "const", "anyOf", "oneOf", "$ref"}:
        raise _NotStrict
    out: dict[str, Any] = {}
    for key, value in node.items():
        if key in ("properties", "$defs"):
            out[key] = {name: _convert(child, dialect, dropped) for name, child in value.items()}
        elif key == "anyOf" or (key == "oneOf" and "discriminator" in node):
            out["anyOf"] = [_convert(child, dialect, dropped) for child in value]
        elif key == "items":
            out[key] = _convert(value, dialect, dropped)
        elif key in _PLAIN or key in dialect.bounds or key == "$ref" or (key == "format" and value in _FORMATS):
            out[key] = value
        elif key in _BOUNDS:
            dropped.append(key)
        elif key not in _NOTES:
            raise _NotStrict
    if "$ref" in out:  # no description may stand beside it
        return {key: out[key] for key in ("$ref", "$defs") if key in out}
    types = node.get("type", ())
    if "array" in types and "items" not in node:
        raise _NotStrict
    if "object" in types:
        if "properties" not in node or node.get("additionalProperties", False) is not False:
            raise _NotStrict
        out["additionalProperties"] = False
        if not dialect.optional:
            required = node.get("required", ())
            # Null says the same as leaving a field out only when null is its default.
            if any(
                name not in required and field.get("default", 0) is not None
                for name, field in node["properties"].items()
            ):
                raise _NotStrict
            out["required"] = list(node["properties"])
    return out
