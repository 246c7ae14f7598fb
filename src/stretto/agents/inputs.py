"""From an agent's input to the messages that open its conversation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from ..core.model import Message
from ..core.values import Json, as_text, plain
from .handoff import Screen, screened
from .prompts import Prompt, split_files

_MESSAGE_FIELDS = {field.name for field in fields(Message)}


def opening(input: Any, screen: Screen) -> list[Message]:
    """Text as it is, a list of messages as a chat, files as attachments, and anything else as JSON."""
    if type(input) is str:
        return [Message("user", screen.handoffs([input])[0])]
    if isinstance(input, Prompt):
        checked = iter(screen.handoffs([text for text, material in input.pieces if material]))
        text = "".join(next(checked) if material else text for text, material in input.pieces)
        return [Message("user", text, input.files)]
    # The JSON form is read, because that is what a run's own input is after its trip through the journal.
    data = plain(input)
    if isinstance(data, str):
        return opening(data, screen)
    parts = data if isinstance(data, list) else [data]
    if parts and _is_message(parts[0]) and all(_is_message(part) or isinstance(part, str) for part in parts):
        return _chat(parts, screen)
    files, rest = split_files(data)
    if files:
        return [Message("user", "\n\n".join(map(as_text, screened(rest, screen))), files)]
    return [Message("user", "Begin." if data is None else as_text(screened(data, screen)))]


def _chat(parts: list[Json], screen: Screen) -> list[Message]:
    """Plain text among messages is the user's, so `[*result.messages, "And then?"]` goes on with a chat."""
    messages = [Message("user", part) if isinstance(part, str) else _message(part) for part in parts]
    for message, text in zip(messages, screen.handoffs([message.text for message in messages]), strict=True):
        message.text = text
    return messages


def _message(part: dict[str, Json]) -> Message:
    return Message.from_json({"text" if name == "content" else name: value for name, value in part.items()})


def _is_message(part: Json) -> bool:
    return (
        isinstance(part, Mapping)
        and part.get("role") in ("system", "user", "assistant", "tool")
        and isinstance(part.get("text", part.get("content")), str)
        and part.keys() - {"content"} <= _MESSAGE_FIELDS
    )
