"""Anthropic's Messages format."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from ..core.model import Message, Reply, Request, ToolCall
from ..core.usage import Usage
from . import schemas
from .base import HTTPModel
from .failures import broken, reported
from .providers import PROVIDERS
from .wire import Json, Reader, effort, identified, portable_id, valid_arguments

_MAX_TOKENS = 16384  # the API has no default
_BUDGETS = {"none": 0, "minimal": 1024, "low": 2048, "medium": 8192, "high": 16384}
_BEFORE_ADAPTIVE_THINKING = r"claude-3|claude-[a-z]+-4(-[0-5])?(?!-?\d{1,2}\b)"
_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}


class Anthropic(HTTPModel):
    """A model on Anthropic's Messages API. The instructions, the tools and a growing conversation are cached."""

    _home = "anthropic"
    _path = "messages"
    _dialect = schemas.ANTHROPIC

    def _auth(self) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01", **({"x-api-key": self._key} if self._key else {})}

    def _address(self) -> str:
        root = self._url.path.removesuffix("/messages").removesuffix("/v1")
        return self._url._replace(path=f"{root}/v1/messages").geturl()

    def _body(self, request: Request, stream: bool) -> Json:
        system: list[Json] = []
        turns: list[Json] = []
        for message in request.messages:
            role = "assistant" if message.role == "assistant" else "user"
            blocks = self._blocks(message)
            if message.role == "system":
                system += blocks
            elif turns and turns[-1]["role"] == role:
                turns[-1]["content"] += blocks
            elif blocks:
                turns.append({"role": role, "content": blocks})
        body: Json = {"model": self.name, "max_tokens": request.max_tokens or _MAX_TOKENS, "messages": turns}
        if system:
            body["system"] = system
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ]
        if "cache_control" not in self._options and "cache_control" not in (request.options or ()):
            _mark_for_caching(body)
        if request.reasoning is not None:
            body.update(self._thinking(request.reasoning, request.max_tokens))
        if request.temperature is not None:
            body["temperature"] = request.temperature
        if stream:
            body["stream"] = True
        return body

    def _thinking(self, reasoning: str | int, max_tokens: int | None) -> Json:
        """Older models take only a number of tokens, and newer ones only an effort."""
        level = effort(reasoning)
        if level != "none" and not re.search(_BEFORE_ADAPTIVE_THINKING, self.name):
            return {"thinking": {"type": "adaptive"}, "output_config": {"effort": level.replace("minimal", "low")}}
        budget = _BUDGETS.get(reasoning, _BUDGETS["high"]) if isinstance(reasoning, str) else max(reasoning, 1024)
        limit = max_tokens or budget + _MAX_TOKENS
        if level == "none" or limit <= 1024:  # the least budget, which must be below the limit
            return {"thinking": {"type": "disabled"}}
        budget = budget if budget < limit else max(1024, limit // 2)
        return {"thinking": {"type": "enabled", "budget_tokens": budget}, "max_tokens": limit}

    def _format(self, schema: Mapping[str, Any] | None, strict: bool) -> Json | None:
        return {"output_config": {"format": {"type": "json_schema", "schema": schema}}} if strict else None

    def _reader(self, request: Request, body: Json) -> Reader:
        return MessagesReader(request, self._state_key)

    def _blocks(self, message: Message) -> list[Json]:
        accepted = PROVIDERS["anthropic"].call_id
        blocks: list[Json] = [
            {
                "type": "image" if file.media_type.startswith("image/") else "document",
                "source": {"type": "base64", "media_type": file.media_type, "data": file.data},
            }
            for file in message.files
        ]
        if message.text.strip():  # the API rejects a blank block
            blocks.append({"type": "text", "text": message.text})
        if message.role == "tool":
            call_id = portable_id(message.tool_call_id, accepted)
            return [{"type": "tool_result", "tool_use_id": call_id, "content": blocks, "is_error": message.is_error}]
        for call in message.tool_calls:
            arguments = json.loads(valid_arguments(call.arguments))
            blocks.append(
                {"type": "tool_use", "id": portable_id(call.id, accepted), "name": call.name, "input": arguments}
            )
        if original := (message.state or {}).get(self._state_key):
            calls = [block for block in original if block["type"] == "tool_use"]
            if _text(original) == message.text and [b["id"] for b in calls] == [c.id for c in message.tool_calls]:
                return [block for block in original if block["type"] != "text" or block["text"].strip()]
            # The message was rewritten since, and its old words must not come back.
            return [block for block in original if "thinking" in block["type"]] + blocks
        return blocks


def _mark_for_caching(body: Json) -> None:
    """Set up to three of the four breakpoints.

    Writing to the cache costs extra, so a lone question with no tools, which nothing will follow, is not marked.
    """
    prefixes = [body.get("system") or body.get("tools")]
    if "tools" in body or len(body["messages"]) > 1:
        # The turn before is where the last request wrote; a search for it gives up after twenty blocks.
        prefixes += [turn["content"] for turn in body["messages"][-3:] if turn["role"] == "user"]
    for blocks in filter(None, prefixes):
        blocks[-1] = blocks[-1] | _BREAKPOINT


def _text(blocks: list[Json]) -> str:
    return "".join(block["text"] for block in blocks if block["type"] == "text")


class MessagesReader(Reader):
    def __init__(self, request: Request, key: str) -> None:
        super().__init__(request, key)
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}
        self._counts: Json = {}
        self._ending: Json = {}

    def whole(self, body: Json) -> None:
        if body.get("error"):
            raise reported(body)
        for index, block in enumerate(body["content"]):
            self._start(index, block)
        self._ending = {**body, "stop_reason": body.get("stop_reason") or "end_turn"}
        self._counts = body.get("usage") or {}

    def _start(self, index: int, block: Json) -> None:
        self._blocks[index] = block
        self.prose.reason(block.get("thinking", ""))
        self.prose.say(block.get("text", ""))

    def event(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._add(event["index"], event["delta"])
            case "content_block_start":
                self._start(event["index"], event["content_block"])
            case "message_start":
                self._counts = event["message"].get("usage") or {}
            case "message_delta":
                self._ending |= {name: value for name, value in event["delta"].items() if value}
                self._counts |= {name: count for name, count in (event.get("usage") or {}).items() if count}
            case "message_stop":
                self.done = True
            case kind if kind == "error" or event.get("error"):
                raise reported(event)

    def _add(self, index: int, delta: Json) -> None:
        for field in ("text", "thinking", "signature", "partial_json"):
            if piece := delta.get(field):
                self._pieces.setdefault((index, field), []).append(piece)
                if field == "text":
                    self.prose.say(piece)
                elif field == "thinking":
                    self.prose.reason(piece)
        if citation := delta.get("citation"):
            self._blocks[index]["citations"] = [*(self._blocks[index].get("citations") or ()), citation]

    def reply(self) -> Reply:
        self.require_end(stop := self._ending.get("stop_reason"))
        arguments = {}
        for (index, field), pieces in self._pieces.items():
            block, joined = self._blocks[index], "".join(pieces)
            if field == "partial_json":
                arguments[index] = joined
                block["input"] = json.loads(valid_arguments(joined))
            else:
                block[field] = (block.get(field) or "") + joined
        calls = [
            ToolCall(block["name"], arguments.get(index, block.get("input")), block.get("id") or "")
            for index, block in self._blocks.items()
            if block["type"] == "tool_use"
        ]
        text, reasoning = self.prose.finish()
        message = Message("assistant", text, tool_calls=identified(calls), reasoning=reasoning)
        if any(block["type"] not in ("text", "tool_use") for block in self._blocks.values()):
            message.state = {self.key: list(self._blocks.values())}
        reply = Reply(message, "stop", self._usage())
        if stop in ("max_tokens", "model_context_window_exceeded"):
            reply.finish = "length"
        elif stop == "refusal":
            reply.finish = "refusal"
            message.text = text or (self._ending.get("stop_details") or {}).get("explanation") or ""
        elif stop in ("pause_turn", "schema_enforcement_failed"):
            error = broken(f"the reply stopped unfinished ({stop})")
            error.usage = reply.usage
            raise error
        return reply

    def _usage(self) -> Usage | None:
        names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        fresh, output, read, written = (int(self._counts.get(name) or 0) for name in names)
        thinking = (self._counts.get("output_tokens_details") or {}).get("thinking_tokens") or 0
        return Usage(fresh + read + written, output, read, written, int(thinking)) if fresh or output else None
