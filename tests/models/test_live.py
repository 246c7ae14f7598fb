"""All three formats against llama.cpp's server and a real, tiny model. These assert protocol, not judgement."""

import json
import shutil
import socket
import subprocess
import time
import urllib.request
from typing import Literal

import pytest
from pydantic import BaseModel

from stretto import Agent
from stretto.core.errors import AuthFailed, ContextOverflow, Truncated
from stretto.core.model import Message, Request, ToolCall, ToolSpec
from stretto.models import OpenAIChat

pytestmark = [pytest.mark.live, pytest.mark.timeout(600), pytest.mark.xdist_group("llama")]
KEY = "key-for-the-test-server"
FRANCE = [Message("user", "What is the capital of France?")]
STORY = [Message("user", "Write a long story.")]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = ToolSpec("get_weather", "Get the current weather in a city", CITY)


def example(city):
    return [
        Message("user", f"What is the weather in {city}?"),
        Message("assistant", tool_calls=[ToolCall("get_weather", {"city": city}, city)]),
        Message("tool", "Rain", tool_call_id=city),
        Message("assistant", "Rain."),
    ]


# Without two examples to copy, some of the model's tokens are near ties, which another processor would break otherwise.
PARIS = [*example("Rome"), *example("Oslo"), example("Paris")[0]]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    from stretto.models.local import TOOL_TEMPLATE, model_file

    program = shutil.which("llama-server")
    assert program, "llama-server is not on PATH; `make test-live` installs it"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    weights, log = model_file("HuggingFaceTB/SmolLM2-360M-Instruct"), tmp_path_factory.mktemp("llama") / "log"
    flags = f"--host 127.0.0.1 --port {port} --api-key {KEY} --alias smol -c 1024 -np 1 -t 1 --jinja".split()
    command = [program, "-m", weights, "--chat-template-file", TOOL_TEMPLATE, *flags]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            while not healthy(port):
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def fetch(request):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return response.read()


def healthy(port):
    try:
        return fetch(f"http://127.0.0.1:{port}/health")
    except OSError:
        return False


@pytest.fixture
def model(url, wire, stream):
    return wire("smol", provider="llama.cpp", base_url=url, api_key=KEY, stream=stream)


async def test_text(model):
    reply = await model.complete(Request(FRANCE, temperature=0, max_tokens=60))
    assert reply.message.text and (reply.finish == "stop" or reply.usage.output_tokens == 60)
    assert reply.usage.input_tokens > reply.usage.cached_tokens and reply.usage.output_tokens > 0


async def test_every_message_of_a_chat_reaches_the_model(model):
    async def size(longer=None):
        roles = enumerate(("system", "user", "assistant", "user"))
        history = [Message(role, "Hello" + " there" * 10 * (place == longer)) for place, role in roles]
        return (await model.complete(Request(history, temperature=0, max_tokens=1))).usage.input_tokens

    assert [await size(place) for place in range(4)] == [await size() + 10] * 4


async def test_deltas_add_up_to_the_text(url, wire):
    deltas = []
    request = Request(STORY, temperature=0, max_tokens=10, on_delta=lambda _, piece: deltas.append(piece))
    reply = await wire("smol", base_url=url, api_key=KEY).complete(request)
    assert len(deltas) > 1 and "".join(deltas) == reply.message.text


async def test_a_tool_call_and_its_result(model):
    first = await model.complete(Request(PARIS, [WEATHER], temperature=0, max_tokens=80))
    (call,) = first.message.tool_calls
    assert (call.name, json.loads(call.arguments), first.finish) == ("get_weather", {"city": "Paris"}, "stop")
    history = [*PARIS, first.message, Message("tool", "Sunny and 21 degrees", tool_call_id=call.id)]
    second = await model.complete(Request(history, [WEATHER], temperature=0, max_tokens=4))
    assert second.usage.input_tokens > first.usage.input_tokens + first.usage.output_tokens


@pytest.mark.parametrize("limit", [8, 26], ids=["in the name", "in the arguments"])
async def test_a_tool_call_that_is_cut_short_is_truncated(model, limit):
    assert (await model.complete(Request(PARIS, [WEATHER], temperature=0, max_tokens=limit))).finish == "length"


class Person(BaseModel):
    name: Literal["Zq7"]  # which no model would say by itself


async def test_typed_output_is_enforced(url, stream):
    model = OpenAIChat("smol", provider="llama.cpp", base_url=url, api_key=KEY, stream=stream)
    result = await Agent("a", model=model, output=Person, temperature=0).run("Ada is 36 years old.")
    assert (result.output.name, result.guarantee, result.usage.calls) == ("Zq7", "constrained", 1)


async def test_only_chat_completions_claims_to_enforce_a_schema(model):
    reply = await model.complete(Request(FRANCE, schema=CITY, max_tokens=1, temperature=0))
    assert reply.guarantee == ("constrained" if isinstance(model, OpenAIChat) else "best-effort")


async def test_truncation(model):
    with pytest.raises(Truncated) as caught:
        await Agent("a", model=model, temperature=0, max_tokens=4).run(STORY)
    assert caught.value.result.usage.output_tokens == 4


async def test_context_overflow(model):
    with pytest.raises(ContextOverflow) as caught:
        await Agent("a", model=model).run("many words " * 2000)
    assert caught.value.result.usage.total_tokens == 0


async def test_a_wrong_key(url, wire):
    with pytest.raises(AuthFailed):
        await Agent("a", model=wire("smol", base_url=url, api_key="not-the-key")).run("Hi")
