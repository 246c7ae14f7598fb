"""A scripted model server on loopback, which speaks all three wire formats, streamed and not.

    with Server("Hello", Say(calls=[("lookup", {"q": "x"})]), error(429, headers={"Retry-After": "1"})) as server:
        model = OpenAIChat("m", base_url=server.url)
        ...
        assert server.requests[0].json["model"] == "m"

Each request takes the next item of the script, and the last item repeats. An item is text, a `Say`, a `Raw`, or a
function of the `Received` request that returns one. The server runs in threads, so a function may block, and sync code
and subprocesses can use it. Virtual time does not wait for sockets: use `stop_clock`, not `looptime`.
"""

import asyncio
import contextlib
import itertools
import json
import socket
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import psutil

SSE = {"Content-Type": "text/event-stream"}
_ids = itertools.count()


def stop_clock():
    """Stop the running loop's clock, so that no timeout depends on speed. Gives a function that moves it on."""
    loop = asyncio.get_running_loop()
    now = loop.time()
    loop.time = lambda: now

    def advance(seconds):
        nonlocal now
        now += seconds

    return advance


async def until(condition):
    """Wait for something that another thread or process does, even while the clock is stopped."""
    while not (result := condition()):
        await asyncio.to_thread(time.sleep, 0.005)
    return result


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@dataclass
class Received:
    path: str
    headers: Any
    json: Any
    connection: int
    """The client's port, which tells connections apart."""


@dataclass
class Raw:
    """Exactly this response. An iterable body is sent a chunk at a time; `cut` then hangs up without ending it."""

    body: Any = ""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    cut: bool = False


HANG_UP = Raw(status=0)
"""Close the connection without a word."""


def error(status, message="Something went wrong", headers=None, **fields):
    return Raw({"error": {"message": message, **fields}}, status, headers or {})


def sse(*events, cut=False):
    """A stream of these events, each a dict or, like "[DONE]", its data as text."""
    names = (f"event: {e['type']}\n" if isinstance(e, dict) and "type" in e else "" for e in events)
    data = (e if isinstance(e, str) else json.dumps(e) for e in events)
    return Raw([f"{name}data: {text}\n\n" for name, text in zip(names, data, strict=True)], headers=SSE, cut=cut)


def chunk(finish=None, **delta):
    """One event of a Chat Completions stream."""
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def _pieces(text):
    return [text[at : at + 3] for at in range(0, len(text), 3)]


@dataclass
class Say:
    """A well-formed reply, in the format of the request. `calls` are (name, arguments) pairs."""

    text: str = ""
    calls: Sequence[tuple[str, Any]] = ()
    reasoning: str = ""
    finish: str = "stop"  # or "length" or "refusal"
    input_tokens: int = 10
    cached_tokens: int = 0
    output_tokens: int = 5

    def render(self, request):
        api = request.path.partition("?")[0].rpartition("/")[2]
        calls = [(f"call_{next(_ids)}", name, a if isinstance(a, str) else json.dumps(a)) for name, a in self.calls]
        whole, events = getattr(self, f"_{api}")(calls)
        return sse(*events) if request.json.get("stream") else Raw(whole)

    def _counts(self, prompt, completion):
        return {
            prompt: self.input_tokens,
            completion: self.output_tokens,
            "total_tokens": self.input_tokens + self.output_tokens,
            f"{prompt}_details": {"cached_tokens": self.cached_tokens},
        }

    def _completions(self, calls):
        words = "refusal" if self.finish == "refusal" else "content"
        finish = "length" if self.finish == "length" else "tool_calls" if calls else "stop"
        message = {"role": "assistant", "content": None, words: self.text or None}
        events = [chunk(role="assistant")]
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
            events += [chunk(reasoning_content=piece) for piece in _pieces(self.reasoning)]
        events += [chunk(**{words: piece}) for piece in _pieces(self.text)]
        for index, (call_id, name, arguments) in enumerate(calls):
            call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
            message.setdefault("tool_calls", []).append(call)
            events.append(chunk(tool_calls=[{**call, "index": index, "function": {"name": name, "arguments": ""}}]))
            events += [chunk(tool_calls=[{"index": index, "function": {"arguments": p}}]) for p in _pieces(arguments)]
        head, usage = {"id": "c", "created": 1, "model": "m"}, self._counts("prompt_tokens", "completion_tokens")
        events += [chunk(finish), {"choices": [], "usage": usage}]
        choices = [{"index": 0, "message": message, "finish_reason": finish}]
        whole = {**head, "object": "chat.completion", "choices": choices, "usage": usage}
        return whole, [*({**head, "object": "chat.completion.chunk", **event} for event in events), "[DONE]"]

    def _responses(self, calls):
        head = {"id": "r", "object": "response", "created_at": 1, "model": "m"}
        output, events = [], [{"type": "response.created", "response": {**head, "status": "in_progress", "output": []}}]

        def add(item, empty, *middle):
            at = {"output_index": len(output), "item_id": item["id"], "content_index": 0}
            inner = [{"type": "response.output_item.added", "item": {**item, **empty}}, *middle]
            events.extend({**at, **event} for event in [*inner, {"type": "response.output_item.done", "item": item}])
            output.append(item)

        def deltas(kind, text):
            return [{"type": f"response.{kind}.delta", "delta": piece} for piece in _pieces(text)]

        if self.reasoning:
            summary = [{"type": "summary_text", "text": self.reasoning}]
            item = {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "sealed"}
            add(item, {"summary": []}, *deltas("reasoning_summary_text", self.reasoning))
        if self.text:
            kind, key = ("refusal", "refusal") if self.finish == "refusal" else ("output_text", "text")
            part = {"type": kind, key: self.text, "annotations": []}
            item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
            opening = {"type": "response.content_part.added", "part": {**part, key: ""}}
            add(item, {"content": []}, opening, *deltas(kind, self.text))
        for call_id, name, arguments in calls:
            item = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": name}
            add({**item, "arguments": arguments}, {"arguments": ""}, *deltas("function_call_arguments", arguments))
        whole = {
            **head,
            "status": "completed",
            "output": output,
            "usage": self._counts("input_tokens", "output_tokens"),
        }
        if self.finish == "length":
            whole.update(status="incomplete", incomplete_details={"reason": "max_output_tokens"})
        return whole, [*events, {"type": f"response.{whole['status']}", "response": whole}]

    def _messages(self, calls):
        fresh = self.input_tokens - self.cached_tokens
        usage = {"input_tokens": fresh, "cache_read_input_tokens": self.cached_tokens, "output_tokens": 1}
        head = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
        content, events = [], [{"type": "message_start", "message": head}, {"type": "ping"}]

        def add(block, empty, *deltas):
            inner = [("start", {"content_block": {**block, **empty}}), *(("delta", {"delta": d}) for d in deltas)]
            events.extend({"type": f"content_block_{k}", "index": len(content), **e} for k, e in [*inner, ("stop", {})])
            content.append(block)

        def deltas(kind, key, text):
            return [{"type": f"{kind}_delta", key: piece} for piece in _pieces(text)]

        if self.reasoning:
            block = {"type": "thinking", "thinking": self.reasoning, "signature": "sealed"}
            seal = {"type": "signature_delta", "signature": "sealed"}
            add(block, {"thinking": "", "signature": ""}, *deltas("thinking", "thinking", self.reasoning), seal)
        if self.text:
            add({"type": "text", "text": self.text}, {"text": ""}, *deltas("text", "text", self.text))
        for call_id, name, arguments in calls:
            block = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
            with contextlib.suppress(ValueError):
                block["input"] = json.loads(arguments)
            add(block, {"input": {}}, *deltas("input_json", "partial_json", arguments))
        stop = {"length": "max_tokens", "refusal": "refusal"}.get(self.finish, "tool_use" if calls else "end_turn")
        spent = {"output_tokens": self.output_tokens}
        events += [{"type": "message_delta", "delta": {"stop_reason": stop}, "usage": spent}, {"type": "message_stop"}]
        return {**head, "content": content, "stop_reason": stop, "usage": usage | spent}, events


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.sockets.add(self.connection)
        with contextlib.suppress(OSError):  # the client hung up
            super().handle()
        self.server.sockets.discard(self.connection)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        raw = self.server.answer(Received(self.path, self.headers, body, self.client_address[1]))
        self.close_connection = raw.cut or not raw.status
        if raw.status:
            self._write(raw)

    def _write(self, raw):
        body = json.dumps(raw.body) if isinstance(raw.body, dict) else raw.body
        chunked = isinstance(body, Iterable) and not isinstance(body, str)
        size = {"Transfer-Encoding": "chunked"} if chunked else {"Content-Length": len(body.encode())}
        self.send_response(raw.status)
        for name, value in {"Content-Type": "application/json", **size, **raw.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for text in body if chunked else [body]:
            data = text.encode()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data) if chunked else data)
        if chunked and not raw.cut:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """Serves while its `with` block lasts. `url` ends in /v1, and `requests` has all that it received."""

    request_queue_size = 512

    def __init__(self, *script, host="127.0.0.1", tls=None):
        super().__init__((host, 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.origin = f"http{'s' * bool(tls)}://{host}:{self.server_address[1]}"
        # Limits and cool-downs belong to a URL, and must not pass to a later server that gets the same port.
        self.url = f"{self.origin}/{next(_ids)}/v1"
        self.script, self.requests, self.sockets = list(script), [], set()
        self.closing = threading.Event()
        """Set at the end of the block. Wait on it to hang."""
        self._lock = threading.Lock()

    def server_bind(self):
        self.socket.bind(self.server_address)  # without the base class's look-up of the host's name
        self.server_address = self.socket.getsockname()

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            item = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        item = item(request) if callable(item) else item
        item = Say(item) if isinstance(item, str) else item
        return item.render(request) if isinstance(item, Say) else item

    def drop_connections(self):
        """Close every kept-alive connection, as a server does when it has been idle."""
        for connection in list(self.sockets):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.002], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.drop_connections()
        self.server_close()
