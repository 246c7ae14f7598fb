"""YAML and JSON as plain data, within limits, with the line of every value."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scanner import Scanner

from ..core import DefinitionError, Json

MAX_BYTES = 1_000_000
MAX_VALUES = 20_000
"""With every alias written out."""
MAX_DEPTH = 100

Where = tuple[str | int, ...]
"""The keys and indexes that lead to a value."""

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,30})(\.\d+)?([eE][-+]?\d{1,2})?|-?\.\d+", re.ASCII)
_TOO_BIG = f"it has more than {MAX_VALUES:,} values", "Split it, and pass data as input."
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep", "Give the inner flows names of their own."


@dataclass
class Document:
    """Data, and where it came from."""

    data: Json
    file: Path | None = None
    text: str = ""
    lines: dict[Where, int] = field(default_factory=dict)

    def place(self, where: Where) -> str:
        """`FILE:LINE`, or for data that was never text, the keys that lead there."""
        if self.text and not self.lines:  # JSON's parser gives no lines, and YAML's can read it
            with suppress(DefinitionError):
                self.lines = _Reader(self.text.replace("\t", " "), self.file).read().lines
        lines = (self.lines[where[:end]] for end in range(len(where), -1, -1) if where[:end] in self.lines)
        if line := next(lines, None):
            return _place(self.file, line)
        return ":".join(filter(None, [shown(self.file), ".".join(map(str, where))]))

    def error(self, where: Where, message: str, fix: str) -> DefinitionError:
        return DefinitionError(message, fix=fix, path=self.place(where), located=True)


def shown(file: Path | None) -> str:
    """A path as short as it can be from here."""
    return str(file.relative_to(Path.cwd()) if file and file.is_relative_to(Path.cwd()) else file or "")


def _place(file: Path | None, line: int) -> str:
    return f"{shown(file)}:{line}" if file else f"line {line}"


def read_text(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) <= MAX_BYTES:
            return TextIOWrapper(BytesIO(content), json.detect_encoding(content)).read()
        problem, fix = f"it is over {MAX_BYTES:,} bytes", "Pass data as input, not as part of the flow."
    except OSError as error:
        problem, fix = f"it cannot be read: {error.strerror}", "Check the path and its permissions."
    except UnicodeDecodeError:
        problem, fix = "it is not UTF-8 text", "Save it as UTF-8."
    raise DefinitionError(problem, fix=fix, path=shown(file), located=True)


def parse_document(text: str, file: Path | None = None) -> Document:
    """YAML or JSON. Raises `DefinitionError`, with the line, for a mistake or past a limit."""
    try:
        return bounded(Document(json.loads(text, object_pairs_hook=_unique), file, text))
    except json.JSONDecodeError as error:
        if file and file.suffix.lower() == ".json":
            fix = "JSON has double quotes, no comments and no comma after a last item."
            place = _place(file, error.lineno)
            raise DefinitionError(f"this is not JSON: {error.msg}", fix=fix, path=place, located=True) from None
    except (ValueError, RecursionError):  # the other reader refuses these too, and knows the line
        text = text.replace("\t", " ")
    return _Reader(text, file).read()


def _unique(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    if len(data := dict(pairs)) < len(pairs):
        raise ValueError
    return data


def bounded(document: Document) -> Document:
    """Refuse data that is too large or too deep, or that contains itself."""
    todo, count = [(document.data, 0)], 0
    while todo:
        value, depth = todo.pop()
        if (count := count + 1) > MAX_VALUES or depth > MAX_DEPTH:
            message, fix = _TOO_BIG if count > MAX_VALUES else _TOO_DEEP
            raise DefinitionError(message, fix=fix, path=shown(document.file), located=True)
        if isinstance(value, Mapping | list | tuple):
            todo += [(item, depth + 1) for item in (value.values() if isinstance(value, Mapping) else value)]
    return document


def entries(data: Json) -> Iterator[tuple[str, Json]]:
    """Every key in data, at any depth, with its value."""
    todo = [data]
    while todo:
        if isinstance(item := todo.pop(), Mapping):
            yield from item.items()
            todo += item.values()
        elif isinstance(item, list | tuple):
            todo += item


class _Scanner(Scanner):
    """Ruamel's own looks far ahead in a run of opening brackets, and takes seconds before it gives an event."""

    def fetch_flow_collection_start(self, *args: Any, **kwargs: Any) -> None:
        if self.flow_level > MAX_DEPTH:
            raise RecursionError
        super().fetch_flow_collection_start(*args, **kwargs)


class _Reader:
    """Builds data from the parser's events, so that a limit stops it at once and no tag ever builds an object."""

    def __init__(self, text: str, file: Path | None) -> None:
        yaml = YAML(typ="safe", pure=True)
        yaml.Scanner = _Scanner
        self._text, self._file = text, file
        self._events: Iterator[Any] = yaml.parse(text)
        self._lines: dict[Where, int] = {}
        self._anchors: dict[str, tuple[Json, int]] = {}
        self._weight, self._line = 0, 1

    def read(self) -> Document:
        data = []
        try:
            for event in self._events:
                if _kind(event) == "DocumentStart":
                    data.append(self._value(next(self._events), ()))
                    if data[-1] is None:
                        data.pop()
                    if len(data) > 1:
                        raise self._error("it holds more than one document", "Remove the --- between them.")
        except RecursionError:
            raise self._error(*_TOO_DEEP) from None
        except (YAMLError, ValueError, AssertionError) as error:  # the last two for a bad escape or %YAML line
            raise self._syntax_error(error) from None
        return bounded(Document(data[0] if data else None, self._file, lines=self._lines))

    def _syntax_error(self, error: Any) -> DefinitionError:
        mark = getattr(error, "problem_mark", None)
        if mark and error.context_mark and re.search("simple key|quoted|flow", error.context):
            mark = error.context_mark  # where the thing that never ends began
        self._line = 1 + (mark.line if mark else self._text.count("\n", 0, getattr(error, "position", 0)))
        tab = "\t" in "".join(self._text.split("\n")[self._line - 1 : self._line])
        fix = 'Check the indentation, and put text that holds ": " or a bracket in quotes.'
        problem = getattr(error, "problem", None) or getattr(error, "reason", error)
        return self._error(f"this is not YAML: {problem}", "Indent with spaces, not tabs." if tab else fix)

    def _error(self, message: str, fix: str) -> DefinitionError:
        return DefinitionError(message, fix=fix, path=_place(self._file, self._line), located=True)

    def _weigh(self, weight: int) -> None:
        self._weight += weight
        if self._weight > MAX_VALUES:
            raise self._error(*_TOO_BIG)

    def _value(self, event: Any, where: Where) -> Json:
        self._line, before = event.start_mark.line + 1, self._weight
        self._lines.setdefault(where, self._line)
        if len(where) > MAX_DEPTH:
            raise self._error(*_TOO_DEEP)
        if _kind(event) == "Alias":
            if event.anchor not in self._anchors:
                raise self._error(f"*{event.anchor} refers to nothing before it", "Put text that has a * in quotes.")
            value, weight = self._anchors[event.anchor]
            self._weigh(weight)
            return value
        if event.tag:
            raise self._error(f"tags such as {event.tag} are not read", "Remove it, or put the text in quotes.")
        self._weigh(1 + len(getattr(event, "value", "")) // 200)
        if _kind(event) == "MappingStart":
            value = self._mapping(where)
        elif _kind(event) == "SequenceStart":
            value = [self._value(item, (*where, index)) for index, item in enumerate(self._until("SequenceEnd"))]
        else:
            value = event.value if event.style else _scalar(event.value)
        if event.anchor:
            self._anchors[event.anchor] = value, self._weight - before
        return value

    def _mapping(self, where: Where) -> dict[str, Json]:
        data: dict[str, Json] = {}
        for key in self._until("MappingEnd"):
            self._line = key.start_mark.line + 1
            if _kind(key) != "Scalar":
                raise self._error("a key is not text", 'Put a template in quotes: "{{ input }}".')
            if key.value in data:
                first = self._lines[(*where, key.value)]
                raise self._error(f'"{key.value}" is given twice, first on line {first}', "Remove or rename one.")
            self._lines[(*where, key.value)] = self._line
            data[key.value] = self._value(next(self._events), (*where, key.value))
        return {**data.pop("<<"), **data} if isinstance(data.get("<<"), dict) else data

    def _until(self, end: str) -> Iterator[Any]:
        while _kind(event := next(self._events)) != end:
            yield event


def _kind(event: Any) -> str:
    return type(event).__name__.removesuffix("Event")


def _scalar(text: str) -> Json:
    """Only what JSON would call a number or a truth value is one, so `no`, `on`, `007` and dates stay text."""
    if number := _NUMBER.fullmatch(text):
        return int(text) if number[1] == text.removeprefix("-") else float(text)
    return _WORDS.get(text.lower(), text)
