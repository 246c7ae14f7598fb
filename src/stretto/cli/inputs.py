"""From what is typed on the command line, or kept in a file, to a flow's input."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from ..core.flow import AnyFlow
from ..core.model import File
from ..core.values import Json
from .errors import UsageError

MOST_CHARACTERS = 50_000_000
ATTACHMENTS = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf")


def input_of(flow: AnyFlow, typed: str | None, *, is_json: bool = False, named: Sequence[str] = ()) -> Any:
    """The input that INPUT and any NAME=VALUE pairs stand for, or `...` if there is none."""
    if named:
        if typed is not None:
            raise UsageError("there is both an INPUT and --set", fix="Give every input as --set NAME=VALUE.")
        return {name: value_of(value) for name, value in pairs(named, "--set", "NAME").items()}
    if typed is None:
        return ...
    if typed == "-":
        with open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False) as stream:
            value: str | File = _read(stream, "the standard input")
    else:
        value = value_of(typed)
    if isinstance(value, File):
        return value
    return parse_json(value, "the input") if is_json else fitted(flow, value)


def fitted(flow: AnyFlow, text: str) -> Any:
    """Text as it is if the flow can take that, and otherwise as the JSON that it may be."""
    try:
        flow.input_codec.coerce(text)
    except ValueError:
        if text.lstrip().startswith(("[", "{")):
            return parse_json(text, "the input")
    return text


def parse_json(text: str, what: str) -> Json:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        fix = "Put names and text in double quotes, with no comma after the last item."
        raise UsageError(f"{what} is not valid JSON ({error})", fix=fix) from None


def json_or_text(text: str) -> Json:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def pairs(given: Sequence[str], option: str, key: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in given:
        name, equals, value = pair.partition("=")
        if not (name and equals):
            raise UsageError(f'{option} got "{pair:.80}"', fix=f"Write {option} {key}=VALUE.")
        if name in found:
            raise UsageError(f"{option} got {name} twice", fix="Give it once.")
        found[name] = value
    return found


def value_of(typed: str) -> str | File:
    """Text as it is, and `@path` as what that file holds. `@@` stands for a leading `@`."""
    if not typed.startswith("@") or typed.startswith("@@"):
        return typed.removeprefix("@")
    path = Path(typed[1:]).expanduser()
    if not path.exists():
        raise UsageError(f"there is no file {path}", fix="Check the path. For text that begins with @, write @@.")
    return content_of(path)


def text_of(typed: str) -> str:
    if isinstance(value := value_of(typed), File):
        raise UsageError(f"{value.name} is not text", fix="Give text or JSON here.")
    return value


def content_of(path: Path) -> str | File:
    """An image or PDF as an attachment, and any other file as text."""
    try:
        if path.suffix.lower() not in ATTACHMENTS:
            return read_text(path)
        if path.stat().st_size > MOST_CHARACTERS:
            raise too_large(str(path))
        return File.from_path(path)
    except OSError as error:
        raise UsageError(f"cannot read {path} ({error.strerror})", fix="Name a file that you can read.") from None


def read_text(path: Path) -> str:
    with path.open(encoding="utf-8-sig") as stream:
        return _read(stream, str(path))


def _read(stream: TextIO, name: str) -> str:
    try:
        text = stream.read(MOST_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise not_text(name) from None
    if "\0" in text:
        raise not_text(name)
    if len(text) > MOST_CHARACTERS:
        raise too_large(name)
    return text


def not_text(name: str) -> UsageError:
    return UsageError(f"{name} is not UTF-8 text", fix="Save it again with the encoding UTF-8.")


def too_large(name: str) -> UsageError:
    return UsageError(f"{name} is over {MOST_CHARACTERS // 10**6} MB", fix="Split it, and use `stretto batch`.")
