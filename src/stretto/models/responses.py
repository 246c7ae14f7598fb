"""OpenAI's Responses format, without storage on the server: the journal holds the conversation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ..core.model import Message, Reply, Request, ToolCall
from .base import HTTPModel
from .failures import reported
from .wire import Json, Reader, data_url, effort, identified, openai_usage, portable_id, valid_arguments


class OpenAIResponses(HTTPModel):
    """A model on OpenAI's Responses API."""

    _path = "responses"

    def _body(self, request: Request, stream: bool) -> Json:
        items = [item for message in request.messages for item in self._items(message)]
        body: Json = {"model": self.name, "input": items, "store": False, "include": ["reasoning.encrypted_content"]}
        if request.tools:
            # Strict is the default here, and would make every optional parameter required.
            body["tools"] = [{"type": "function", **vars(tool), "strict": False} for tool in request.tools]
        if request.temperature is not None:
            body["temperature"] = request.temperature
        if request.max_tokens is not None:
            body["max_output_tokens"] = request.max_tokens
        if request.reasoning is not None:
            body["reasoning"] = {"effort": effort(request.reasoning)}
        if stream:
            body["stream"] = True
        return body

    def _format(self, schema: Mapping[str, Any] | None, strict: bool) -> Json:
        if schema is None:
            return {"text": {"format": {"type": "json_object"}}}
        return {"text": {"format": {"type": "json_schema", "name": "output", "schema": schema, "strict": strict}}}

    def _reader(self, request: Request, body: Json) -> Reader:
        reader = ResponsesReader(request, self._state_key)
        if self._provider.name != "openai":
            reader.limit = body.get("max_output_tokens")
        return reader

    def _items(self, message: Message) -> Iterator[Json]:
        accepted = self._provider.call_id
        if message.role == "tool":
            call_id = portable_id(message.tool_call_id, accepted)
            yield {"type": "function_call_output", "call_id": call_id, "output": _content(message)}
        elif message.role != "assistant":
            yield {"role": message.role, "content": _content(message)}
        elif (output := (message.state or {}).get(self._state_key)) and _says_the_same(output, message):
            yield from output
        else:
            if message.text:
                yield {"type": "message", "role": "assistant", "content": message.text}
            for call in message.tool_calls:
                call_id, arguments = portable_id(call.id, accepted), valid_arguments(call.arguments)
                yield {"type": "function_call", "call_id": call_id, "name": call.name, "arguments": arguments}


def _content(message: Message) -> str | list[Json]:
    if not message.files:
        return message.text
    parts: list[Json] = [
        {"type": "input_image", "image_url": data_url(file), "detail": "auto"}
        if file.media_type.startswith("image/")
        else {"type": "input_file", "filename": file.name or "document.pdf", "file_data": data_url(file)}
        for file in message.files
    ]
    return [*parts, {"type": "input_text", "text": message.text}] if message.text else parts


def _words(output: list[Json], kind: str, parts: str, field: str) -> str:
    items = (item for item in output if item.get("type") == kind)
    return "".join(part.get(field) or "" for item in items for part in item.get(parts) or ())


def _calls(output: list[Json]) -> list[ToolCall]:
    items = (item for item in output if item.get("type") == "function_call")
    return [ToolCall(item["name"], item.get("arguments"), item.get("call_id") or "") for item in items]


def _says_the_same(output: list[Json], message: Message) -> bool:
    """False once a guardrail or the user has rewritten the message, whose old words must not come back."""
    return _words(output, "message", "content", "text") == message.text and _calls(output) == list(message.tool_calls)


class ResponsesReader(Reader):
    limit: int | None = None
    """An output limit that this server may reach without saying so, as llama.cpp does."""

    def __init__(self, request: Request, key: str) -> None:
        super().__init__(request, key)
        self._response: Json = {}
        self._items: list[Json] = []
        self._spoke = self._reasoned = False

    def whole(self, body: Json) -> None:
        if body.get("error") or body.get("status") in ("failed", "cancelled"):
            error = reported(body.get("error") or body["status"])
            error.usage = openai_usage(body.get("usage"), "input_tokens", "output_tokens")
            raise error
        self._response, self._items = body, self._items or body["output"]
        self.done = body.get("status") not in ("queued", "in_progress")

    def event(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta":
                self._spoke = True
                self.prose.say(event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._reasoned = True
                self.prose.reason(event["delta"])
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self.whole({"output": [], **event["response"]})
            case kind if kind == "error" or event.get("error"):
                raise reported(event)

    def reply(self) -> Reply:
        self.require_end(self.done and self._response)
        output = self._items
        if not self._reasoned:
            self.prose.reason(
                _words(output, "reasoning", "summary", "text") or _words(output, "reasoning", "content", "text")
            )
        if not self._spoke:
            self.prose.say(_words(output, "message", "content", "text"))
        text, reasoning = self.prose.finish()
        message = Message("assistant", text, tool_calls=identified(_calls(output)), reasoning=reasoning)
        if any(item.get("type") not in ("message", "function_call") or item.get("phase") for item in output):
            message.state = {self.key: output}
        usage = openai_usage(self._response.get("usage"), "input_tokens", "output_tokens")
        reply = Reply(message, "stop", usage)
        refusal = _words(output, "message", "content", "refusal")
        if refusal or (self._response.get("incomplete_details") or {}).get("reason") == "content_filter":
            reply.finish, message.text = "refusal", refusal or text
        elif self._response.get("status") == "incomplete" or (
            self.limit and usage and usage.output_tokens >= self.limit
        ):
            reply.finish = "length"
        return reply
