"""The official SDKs as the contract: their request types, their stream parsers, and their clients in `client=`.

`recorded/` holds streams from llama.cpp's server running SmolLM2-360M-Instruct.
"""

import collections.abc
import json
import types
import typing
from functools import cache
from pathlib import Path

import pytest
import typing_extensions
from servers import HANG_UP, SSE, Raw, Say, error, sse

from stretto.core import errors as e
from stretto.core.model import File, Message, Request, ToolSpec
from stretto.models import Anthropic, OpenAIChat, OpenAIResponses

KEY = "sk-test-3f9a1c7e5b"
HI = Request([Message("user", "Hi")])
OBJECT = {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]}
FULL = Say("Hello 🌍", [("f", {"x": 1}), ("g", {"y": "é"})], "Hmm.", input_tokens=1000, cached_tokens=800)
fields_of = cache(lambda kind: typing_extensions.get_type_hints(kind, include_extras=True))


def fits(value, kind):
    """Whether JSON has an SDK type, with no unknown field. Pydantic would ignore those and check lists lazily."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return fits(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, member) for member in arguments)
    if origin in (typing.Literal, typing_extensions.Literal):
        return value in arguments
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    if typing_extensions.is_typeddict(kind):
        fields = fields_of(kind)
        required = {name for name, field in fields.items() if typing.get_origin(field) is typing.Required}
        complete = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return complete and all(fits(item, fields[name]) for name, item in value.items())
    return isinstance(value, origin or kind)


def request_type(wire):
    if wire is Anthropic:
        from anthropic.types import MessageCreateParams as kind
    elif wire is OpenAIChat:
        from openai.types.chat import CompletionCreateParams as kind
    else:
        from openai.types.responses import ResponseCreateParams as kind
    return kind


@pytest.fixture
async def client_for(wire):
    clients = []

    def client_for(server):
        if wire is Anthropic:
            from anthropic import AsyncAnthropic

            clients.append(AsyncAnthropic(base_url=server.url.removesuffix("/v1"), api_key=KEY))
        else:
            from openai import AsyncOpenAI

            clients.append(AsyncOpenAI(base_url=server.url, api_key=KEY))
        return clients[-1]

    yield client_for
    for client in clients:
        await client.close()


@pytest.mark.parametrize(("name", "reasoning"), [("claude-haiku-4-5", 2000), ("newer", "high")])
async def test_request_bodies_have_the_sdks_types(connect, wire, stream, name, reasoning):
    # OpenAI's own Chat Completions replies hold no reasoning, so it never gets any back.
    say = Say(FULL.text, FULL.calls, "" if wire is OpenAIChat else "Hmm.")
    model, server = connect(
        wire, say, name=name, stream=stream, provider="anthropic" if wire is Anthropic else "openai"
    )
    files = [File("image/png", "AA=="), File("application/pdf", "AA==", "a.pdf")]
    history = [
        Message("system", "Be brief."),
        *HI.messages,
        Message("assistant", "Hello"),
        Message("user", "See", files),
    ]
    turn = (await model.complete(Request(history))).message
    for echoed in (turn, Message("assistant", tool_calls=turn.tool_calls)):
        history += [echoed, *(Message("tool", "No", files, tool_call_id=c.id, is_error=True) for c in turn.tool_calls)]
    temperature = None if wire is Anthropic else 0.5  # its SDK has dropped this; see the test of rejected fields
    await model.complete(Request(history, [ToolSpec("f", "Does f.", OBJECT)], OBJECT, temperature, 4000, reasoning))
    for request in server.requests:
        assert fits(request.json, request_type(wire)), request.json
    assert not fits({**server.requests[1].json, "tools": [{"nmae": "f"}]}, request_type(wire))


async def their_reading(wire, client):
    """Text, calls, and input, cached and output tokens, as the SDK accumulates them from a stream."""
    ask = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    if wire is Anthropic:
        async with client.messages.stream(**ask, max_tokens=9) as events:
            final = await events.get_final_message()
        calls = [(block.id, block.name, block.input) for block in final.content if block.type == "tool_use"]
        usage, cached = final.usage, final.usage.cache_read_input_tokens
        text = "".join(block.text for block in final.content if block.type == "text")
        return text, calls, (usage.input_tokens + cached, cached, usage.output_tokens)
    if wire is OpenAIChat:
        async with client.chat.completions.stream(**ask) as events:
            final = await events.get_final_completion()
        message, usage = final.choices[0].message, final.usage
        calls = [
            (call.id, call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or ()
        ]
        counts = usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens
        return message.content or "", calls, counts
    # The SDK's accumulator needs indexes that llama.cpp leaves out, so this takes its parse of the last event.
    final = [event async for event in await client.responses.create(model="m", input="Hi", stream=True)][-1].response
    calls = [(c.call_id, c.name, json.loads(c.arguments)) for c in final.output if c.type == "function_call"]
    usage = final.usage
    return final.output_text, calls, (usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens)


@pytest.mark.parametrize("source", ["text", "tool", "scripted"])
async def test_a_stream_reads_the_same_through_their_parser_and_ours(connect, client_for, wire, source):
    api = {OpenAIChat: "chat", OpenAIResponses: "responses", Anthropic: "messages"}[wire]
    file, rendered = Path(__file__).parent / "recorded" / f"{api}_{source}.sse", []

    def same_stream(request):
        rendered.append(FULL.render(request) if source == "scripted" else Raw(file.read_text(), headers=SSE))
        return rendered[0]

    model, server = connect(wire, same_stream, stream=True)
    reply = await model.complete(HI)
    calls = [(call.id, call.name, json.loads(call.arguments)) for call in reply.message.tool_calls]
    counts = reply.usage.input_tokens, reply.usage.cached_tokens, reply.usage.output_tokens
    assert (reply.message.text, calls, counts) == await their_reading(wire, client_for(server))
    assert calls or source == "text"


async def test_a_client_sends_and_reads_what_we_would(connect, client_for, wire, stream):
    settings = {"stream": stream, "options": {"brand_new": 1}, "headers": {"X-Team": "blue"}}
    ours, server = connect(wire, Say("Hello", reasoning="Hmm."), **settings)
    theirs = wire("m", client=client_for(server), **settings)
    request = Request(HI.messages, [ToolSpec("f", "Does f.", OBJECT)], temperature=0, max_tokens=30000)
    assert await ours.complete(request) == await theirs.complete(request)
    first, second = server.requests
    assert (first.path, first.json, "blue") == (second.path, second.json, second.headers["X-Team"])


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        (error(401, f"{KEY} is wrong"), e.AuthFailed),
        (error(429, headers={"Retry-After": "0"}), e.RateLimited),
        (error(400, "prompt is too long"), e.ContextOverflow),
        (Raw("<html>Bad gateway</html>", 502, {"Content-Type": "text/html"}), e.ModelUnavailable),
        (sse({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}), e.ModelUnavailable),
        (sse(cut=True), e.ModelUnavailable),
        (HANG_UP, e.ModelUnavailable),
    ],
)
async def test_a_clients_errors_are_typed_and_it_does_not_retry(serve, client_for, wire, response, kind):
    server = serve(response)
    with pytest.raises(kind) as caught:
        await wire("m", client=client_for(server), stream=True).complete(HI)
    assert len(server.requests) == 1 and KEY not in str(caught.value)


async def test_an_azure_client_signs_in_and_finds_its_deployment(serve):
    from openai import AsyncAzureOpenAI

    server = serve("ok")
    sign_in = {"azure_ad_token_provider": lambda: "fresh", "api_version": "2024-10-21"}
    async with AsyncAzureOpenAI(azure_endpoint=server.origin, **sign_in) as client:
        await OpenAIChat("mine", client=client).complete(Request(HI.messages, max_tokens=5))
    (request,) = server.requests
    assert request.path == "/openai/deployments/mine/chat/completions?api-version=2024-10-21"
    assert (request.headers["Authorization"], request.json["max_completion_tokens"]) == ("Bearer fresh", 5)


async def test_a_vertex_client_signs_in_and_finds_its_model(serve):
    from anthropic import AsyncAnthropicVertex

    server = serve(Raw({"content": [{"type": "text", "text": "ok"}]}))
    async with AsyncAnthropicVertex(region="r", project_id="p", access_token="token", base_url=server.url) as client:
        assert (await Anthropic("claude", client=client).complete(HI)).message.text == "ok"
    assert server.requests[0].path.endswith("/models/claude:rawPredict")
