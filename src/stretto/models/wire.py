"""What the three wire formats have in common."""

from __future__ import annotations

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Protocol

from ..core.model import File, Reply, Request, ToolCall
from ..core.usage import Usage
from .failures import broken
from .prose import Prose

Json = dict[str, Any]


class Reader(ABC):
    """Builds one reply, from a whole body or from a stream's events. `key` names the provider in `Message.state`."""

    done = False
    """The stream has said that it is over."""
    heard: float | None = None
    """When the last event came, by `time.monotonic`."""

    def __init__(self, request: Request, key: str) -> None:
        self.prose, self.key = Prose(request.on_delta), key

    @abstractmethod
    def whole(self, body: Json) -> None: ...

    @abstractmethod
    def event(self, event: Json) -> None: ...

    @abstractmethod
    def reply(self) -> Reply:
        """What was read, or `ModelError` if that was not a complete reply."""

    def require_end(self, ended: object) -> None:
        if not ended:
            raise broken("the stream ended before the reply did")


class Transport(Protocol):
    async def send(self, body: Json, reader: Reader) -> None:
        """Post the body and give the answer to the reader, or raise `ModelError`."""


def identified(calls: list[ToolCall]) -> list[ToolCall]:
    """Give an id to each call that came without one of its own."""
    seen = {""}
    for call in calls:
        if call.id in seen:
            call.id = os.urandom(5).hex()[:9]
        seen.add(call.id)
    return calls


def portable_id(call_id: str, accepted: str) -> str:
    """The id, or if this provider would reject it, one derived from it that every provider takes."""
    if re.fullmatch(accepted, call_id):
        return call_id
    import hashlib

    return hashlib.sha256(call_id.encode()).hexdigest()[:9]


def is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def valid_arguments(text: str) -> str:
    """A past call's arguments. Servers reject a history with broken ones, and the tool's result tells of the fault."""
    return text if is_object(text) else "{}"


def data_url(file: File) -> str:
    return f"data:{file.media_type};base64,{file.data}"


def effort(reasoning: str | int) -> str:
    """A reasoning setting as an effort, for an API that takes no number of tokens."""
    if isinstance(reasoning, str):
        return reasoning
    return "none" if reasoning <= 0 else "low" if reasoning <= 2048 else "medium" if reasoning <= 8192 else "high"


def openai_usage(counts: Json | None, prompt: str, completion: str) -> Usage | None:
    """Usage in either OpenAI format, whose fields differ only in name."""
    if not counts:
        return None
    read, written = counts.get(prompt) or 0, counts.get(completion) or 0
    # Gemini and xAI count reasoning in the total but not in the completion.
    hidden = max(0, (counts.get("total_tokens") or 0) - read - written) if read else 0
    if not read and not written:
        return None
    cache, output = counts.get(f"{prompt}_details") or {}, counts.get(f"{completion}_details") or {}
    cached = cache.get("cached_tokens") or counts.get("prompt_cache_hit_tokens") or 0
    reasoning = output.get("reasoning_tokens") or hidden
    usage = Usage(
        int(read), int(written + hidden), int(cached), int(cache.get("cache_write_tokens") or 0), int(reasoning)
    )
    if isinstance(cost := counts.get("cost"), (int, float)):  # OpenRouter, which leaves out what a user's own key paid
        upstream = counts.get("is_byok") and (counts.get("cost_details") or {}).get("upstream_inference_cost")
        usage.price = float(cost + (upstream or 0))
    return usage


def merged(body: Json, options: Mapping[str, Any]) -> Json:
    """The body with options laid over it: mappings merge, `tools` add up, and `None` removes a field."""
    body = dict(body)
    for key, value in options.items():
        if value is None:
            body.pop(key, None)
        elif isinstance(value, Mapping) and isinstance(body.get(key), dict):
            body[key] = merged(body[key], value)
        else:
            body[key] = [*body.get(key, ()), *value] if key == "tools" else value
    return body
