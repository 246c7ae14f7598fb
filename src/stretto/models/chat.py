"""OpenAI's Chat Completions format, as the many servers that imitate it really speak it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ..core.model import File, Message, Reply, Request, ToolCall
from .base import HTTPModel
from .failures import broken, reported
from .providers import Provider, TypedOutput
from .wire import Json, Reader, data_url, effort, identified, is_object, openai_usage, portable_id, valid_arguments


class OpenAIChat(HTTPModel):
    """A model on any Chat Completions server."""

    _path = "chat/completions"

    def _typed_output(self, provider: Provider) -> TypedOutput:
        return provider.typed_output

    def _body(self, request: Request, stream: bool) -> Json:
        body: Json = {"model": self.name, "messages": self._messages(request.messages)}
        if request.tools:
            body["tools"] = [{"type": "function", "function": vars(tool)} for tool in request.tools]
        if request.temperature is not None:
            body["temperature"] = request.temperature
        if request.max_tokens is not None:
            body[self._provider.max_tokens] = request.max_tokens
        if request.reasoning is not None:
            body["reasoning_effort"] = effort(request.reasoning)
        if stream:
            body.update(stream=True, stream_options={"include_usage": True})
        return body

    def _format(self, schema: Mapping[str, Any] | None, strict: bool) -> Json:
        if schema is None:
            return {"response_format": {"type": "json_object"}}
        named = {"name": "output", "schema": schema, "strict": strict}
        return {"response_format": {"type": "json_schema", "json_schema": named}}

    def _reader(self, request: Request, body: Json) -> Reader:
        return ChatReader(request, self._state_key)

    def _messages(self, messages: Sequence[Message]) -> list[Json]:
        out: list[Json] = []
        shown = 0  # a tool's message cannot hold files, so user messages after the last result show them
        for message in messages:
            if message.role == "tool":
                call_id = portable_id(message.tool_call_id, self._provider.call_id)
                out.insert(len(out) - shown, {"role": "tool", "tool_call_id": call_id, "content": message.text})
                if message.files:
                    out.append({"role": "user", "content": _parts(f"From the tool call {call_id}:", message.files)})
                    shown += 1
                continue
            shown = 0
            if message.role == "assistant":
                out.append(self._assistant(message))
            else:
                content = _parts(message.text, message.files) if message.files else message.text
                out.append({"role": message.role, "content": content})
        return out

    def _assistant(self, message: Message) -> Json:
        state = (message.state or {}).get(self._state_key, {})
        fields = {**(self._provider.assistant_fields or {}), **state.get("fields", {})}
        out = {"role": "assistant", "content": message.text, **fields}
        for call in message.tool_calls:
            function = {"name": call.name, "arguments": valid_arguments(call.arguments)}
            item = {"id": portable_id(call.id, self._provider.call_id), "type": "function", "function": function}
            if extra := (state.get("calls", {}).get(call.id) if state else self._provider.unsigned_call):
                item["extra_content"] = extra
            out.setdefault("tool_calls", []).append(item)
        if message.tool_calls and not message.text:
            out["content"] = None
        return out


def _parts(text: str, files: Sequence[File]) -> list[Json]:
    parts: list[Json] = [
        {"type": "image_url", "image_url": {"url": data_url(file)}}
        if file.media_type.startswith("image/")
        else {"type": "file", "file": {"filename": file.name or "document.pdf", "file_data": data_url(file)}}
        for file in files
    ]
    return [*parts, {"type": "text", "text": text}] if text else parts


class _Call:
    """A tool call that is still arriving."""

    def __init__(self, repeat: bool) -> None:
        self.id = self.name = ""
        self.arguments: list[str] = []
        self.extra: Json | None = None
        self.repeat = repeat  # of the last call's name, and nothing more unless arguments follow

    def is_followed_by(self, call_id: str | None, name: str | None, arguments: str) -> bool:
        """Whether a piece begins another call. Servers repeat or omit any of index, id and name."""
        new_id = call_id and self.id and call_id != self.id
        if name and self.name and (new_id or name != self.name):
            return True
        if not (new_id or (name and self.name)) or arguments[:1] not in "{":
            return False
        if not self.arguments or not self.arguments[-1].rstrip().endswith("}"):
            return False
        return is_object("".join(self.arguments))


class ChatReader(Reader):
    _finish: str | None = None
    _usage: Json | None = None
    _chosen = False

    def __init__(self, request: Request, key: str) -> None:
        super().__init__(request, key)
        self._calls: list[_Call] = []
        self._at: dict[object, _Call] = {}  # by index, and by id
        self._refusal: list[str] = []
        self._echo: Json = {}

    def whole(self, body: Json) -> None:
        if body.get("error") or body.get("object") == "error":
            raise reported(body)
        if not body["choices"]:
            raise broken("the reply has no choices")
        choice = body["choices"][0]
        self._usage, self._finish = body.get("usage"), choice.get("finish_reason") or "stop"
        self._add(choice, choice["message"], whole=True)

    def event(self, event: Json) -> None:
        if event.get("error") or event.get("object") == "error":
            raise reported(event)
        if usage := event.get("usage") or ("x_groq" in event and event["x_groq"].get("usage")):
            self._usage = usage
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                self._finish = choice.get("finish_reason") or self._finish
                self._add(choice, choice.get("delta") or {}, whole=False)

    def _add(self, choice: Json, message: Json, whole: bool) -> None:
        if self._finish in ("error", "abort", "insufficient_system_resource"):
            raise reported(choice.get("error") or f"the server gave up ({self._finish})")
        self._chosen = True
        content = message.get("content")
        if len(message) > (content is not None) + ("role" in message):
            self._add_extras(message, whole)
        if isinstance(content, str):
            self.prose.say(content)
        elif content:
            for part in content:  # Mistral
                self.prose.reason("".join(thought.get("text", "") for thought in part.get("thinking", ())))
                self.prose.say(part.get("text", ""))

    def _add_extras(self, message: Json, whole: bool) -> None:
        if (thought := message.get("reasoning_content")) is not None:
            self._echo.setdefault("reasoning_content", []).append(thought)
        if isinstance(thought := thought or message.get("reasoning"), str):
            self.prose.reason(thought)
        for detail in message.get("reasoning_details") or ():
            self._add_detail(detail, whole)
        if extra := message.get("extra_content"):
            self._echo["extra_content"] = extra
        if refusal := message.get("refusal"):
            self._refusal.append(refusal)
        for piece in message.get("tool_calls") or ():
            self._add_call(piece, whole)

    def _add_detail(self, detail: Json, whole: bool) -> None:
        """OpenRouter streams a block of reasoning in pieces, and wants it back in one."""
        details = self._echo.setdefault("reasoning_details", [])
        last = details[-1] if details and not whole else {}
        same = last and all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if not same or "data" in detail or last.get("signature"):
            details.append(dict(detail))
            return
        for key, value in detail.items():
            if value:
                last[key] = (last.get(key) or "") + value if key in ("text", "summary") else value

    def _add_call(self, piece: Json, whole: bool) -> None:
        function = piece.get("function") or {}
        index, call_id, name = piece.get("index"), piece.get("id"), function.get("name")
        arguments = function.get("arguments") or ""
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        call = self._at.get((index, call_id)) or self._at.get(index)
        if call is None and index is None and self._calls:
            call = self._calls[-1]
        if call is None or whole or call.is_followed_by(call_id, name, text):
            repeat = call is not None and not whole and name in (None, "", call.name) and call_id in (None, "", call.id)
            self._calls.append(call := _Call(repeat))
        elif text.startswith("{") and call.arguments == ["{}"]:  # a placeholder
            call.arguments.clear()
        call.id, call.name = call.id or call_id or "", call.name or name or ""
        call.extra = piece.get("extra_content") or call.extra
        if text:
            call.arguments.append(text)
        self._at[index] = self._at[index, call.id] = call

    def reply(self) -> Reply:
        self.require_end(self._finish or (self.done and self._chosen))
        text, reasoning = self.prose.finish()
        message = Message("assistant", text, reasoning=reasoning)
        extras = None
        if calls := self._calls and [c for c in self._calls if c.arguments or (c.name and not c.repeat)]:
            message.tool_calls = identified([ToolCall(c.name, "".join(c.arguments), c.id) for c in calls])
            extras = {made.id: c.extra for made, c in zip(message.tool_calls, calls, strict=True) if c.extra}
        if self._echo or extras:
            if "reasoning_content" in self._echo:
                self._echo["reasoning_content"] = "".join(self._echo["reasoning_content"])
            message.state = {self.key: {"fields": self._echo, "calls": extras or {}}}
        reply = Reply(message, "stop", openai_usage(self._usage, "prompt_tokens", "completion_tokens"))
        if self._refusal or self._finish == "content_filter":
            reply.finish, message.text = "refusal", "".join(self._refusal) or text
        elif self._finish in ("length", "model_length"):
            reply.finish = "length"
        return reply
