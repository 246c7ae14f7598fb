"""What people report against other frameworks, from an `Agent` to a server and back."""

import json

import pytest
from pydantic import BaseModel
from servers import SSE, Raw, Say, chunk, error, sse

from stretto import Agent, Budget, Parallel, Sequential, errors
from stretto.models import OpenAIChat, Price

KEY = "sk-test-3f9a1c7e5b"
AT_ONCE = {"Retry-After": "0"}


class Note(BaseModel):
    text: str


@pytest.fixture
def look():
    def look(city: str = "here") -> str:
        look.cities.append(city)
        return "sunny"

    look.cities = []
    return look


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        ('```json\n{"text": "a"}\n```', "a"),
        ('Here it is: {"text": "a"}', "a"),
        ('{"text": "```json {} ```"}', "```json {} ```"),
        ('<think>{"text": "decoy"}</think>{"text": "<think>a</think>"}', "<think>a</think>"),
    ],
)
async def test_json_in_any_wrapping_takes_one_request(connect, wire, stream, answer, text):
    model, server = connect(wire, answer, stream=stream)
    assert (await Agent("a", model=model, output=Note).run("Hi")).output == Note(text=text)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "say", [Say('{"text": "a"}'), Say(calls=[("look", {}), ("look", '{"ci')])], ids=["json", "call"]
)
async def test_nothing_is_salvaged_from_a_truncated_reply(connect, wire, stream, look, say):
    model, server = connect(wire, Say(say.text, say.calls, finish="length"), stream=stream)
    with pytest.raises(errors.Truncated, match="max_tokens=50") as caught:
        await Agent("a", model=model, output=Note, tools=[look], max_tokens=50).run("Hi")
    assert (look.cities, len(server.requests), caught.value.result.usage.total_tokens) == ([], 1, 15)


async def test_a_refusal_is_raised_with_its_text_after_one_request(connect, wire, stream):
    model, server = connect(wire, Say("I will not.", finish="refusal"), stream=stream)
    with pytest.raises(errors.Refused) as caught:
        await Agent("a", model=model, output=Note).run("Hi")
    assert (caught.value.text, len(server.requests)) == ("I will not.", 1)


async def test_output_is_validated_here_even_when_the_server_should_have(connect):
    model, server = connect(OpenAIChat, '{"text": 1}', '{"text": "a"}', provider="openai")
    result = await Agent("a", model=model, output=Note).run("Hi")
    assert (result.output.text, result.guarantee, len(server.requests)) == ("a", "constrained", 2)


async def test_tools_and_typed_output_work_on_a_server_that_cannot_force_or_combine_them(connect, wire, look):
    def fussy(request):
        if "tool_choice" in request.json:
            return error(400, "tool_choice is not supported")
        if request.json.keys() & {"response_format", "text", "output_config"}:
            return '{"text": "a guess"}'
        return '{"text": "sunny"}' if "sunny" in json.dumps(request.json) else Say(calls=[("look", {"city": "Oslo"})])

    result = await Agent("a", model=connect(wire, fussy)[0], output=Note, tools=[look]).run("Hi")
    assert (result.output.text, look.cities) == ("sunny", ["Oslo"])


async def test_typed_output_works_on_a_server_that_rejects_schemas(connect):
    def old(request):
        return error(400, "response_format is unavailable") if "response_format" in request.json else '{"text": "a"}'

    model, server = connect(OpenAIChat, old)
    for _ in range(2):
        result = await Agent("a", model=model, output=Note).run("Hi")
    assert (result.output.text, result.guarantee, len(server.requests)) == ("a", "best-effort", 3)


async def test_a_temperature_that_the_model_rejects_is_left_out_with_a_warning(connect):
    model, _ = connect(OpenAIChat, error(400, "Unsupported value: 'temperature' does not support 0"), "ok")
    (warning,) = (await Agent("a", model=model, temperature=0).run("Hi")).warnings
    assert "takes no temperature" in warning


async def test_sloppy_streamed_calls_each_run_and_are_answered(connect, look):
    arguments = [{"city": "Oslo"}, "", '{"city": "Rome"}']
    calls = [{"index": 0, "id": str(n), "function": {"name": "look", "arguments": a}} for n, a in enumerate(arguments)]
    model, server = connect(OpenAIChat, sse(*(chunk(tool_calls=[call]) for call in calls), chunk("stop")), "Done")
    await Agent("a", model=model, tools=[look]).run("Hi")
    assert sorted(look.cities) == ["Oslo", "Rome", "here"]
    assert [message["tool_call_id"] for message in server.requests[1].json["messages"][2:]] == ["0", "1", "2"]


async def test_reasoning_state_is_echoed_exactly_after_a_resume(connect, wire, stream, look, tmp_path):
    model, server = connect(wire, Say("", [("look", {})], "my plan"), error(400), "Done", stream=stream)
    agent, store = Agent("a", model=model, tools=[look]), tmp_path / "runs.db"
    with pytest.raises(errors.ModelError):
        await agent.run("Hi", store=store, run_id="r")
    assert (await agent.resume("r", store=store)).output == "Done"
    _, before, after = (json.dumps(request.json) for request in server.requests)
    assert before == after and "my plan" in after


async def test_a_fallback_takes_over_the_tool_loop_without_the_first_models_reasoning(connect, wire, look):
    first, _ = connect(OpenAIChat, Say("", [("look", {})], "my plan"), error(503, headers=AT_ONCE), retries=0)
    second, server = connect(wire, "Done")
    assert (await Agent("a", model=first, fallback=[second], tools=[look]).run("Hi")).output == "Done"
    body = json.dumps(server.requests[0].json)
    assert "sunny" in body and "my plan" not in body


async def test_a_stream_that_breaks_off_is_retried_and_charged(connect):
    model, _ = connect(OpenAIChat, sse(chunk(content="Half an")), "Whole", stream=True)
    result = await Agent("a", model=model).run("Hi")
    assert (result.output, result.usage.calls, result.usage.estimated) == ("Whole", 2, True)
    assert result.usage.total_tokens > 15


async def test_missing_usage_is_estimated(connect):
    usage = (await Agent("a", model=connect(OpenAIChat, sse(chunk("stop", content="Hello")))[0]).run("Hi")).usage
    assert usage.estimated and usage.input_tokens and usage.output_tokens


async def test_cached_tokens_are_charged_once_at_their_own_rate(connect, wire, stream):
    say = Say("ok", input_tokens=1000, cached_tokens=800, output_tokens=10)
    model, _ = connect(wire, say, stream=stream, price=Price(10, 50, cached=1))
    usage = (await Agent("a", model=model).run("Hi")).usage
    assert (usage.input_tokens, usage.estimated) == (1000, False)
    assert usage.usd == pytest.approx((200 * 10 + 800 * 1 + 10 * 50) / 1e6)


async def test_thirty_branches_all_finish_after_a_429(connect):
    model, server = connect(OpenAIChat, *[error(429, headers={"Retry-After": "0.05"})] * 10, "ok")
    result = await Parallel([Agent(f"a{n}", model=model) for n in range(30)], max_concurrent=30).run("Hi")
    assert (result.output, len(server.requests), result.usage.total_tokens) == (["ok"] * 30, 40, 450)


async def test_attempts_do_not_multiply_with_depth(connect):
    model, server = connect(OpenAIChat, error(429, headers=AT_ONCE))
    with pytest.raises(errors.RateLimited):
        await Sequential([Parallel([Sequential([Agent("a", model=model, output=Note)])])]).run("Hi")
    assert len(server.requests) == 5


async def test_a_closed_kept_connection_needs_no_retry(connect):
    model, server = connect(OpenAIChat, "ok", retries=0)
    await Agent("a", model=model).run("Hi")
    server.drop_connections()
    assert (await Agent("a", model=model).run("Hi", budget=Budget(calls=1))).output == "ok"


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        (error(401, f"Incorrect API key provided: {KEY}"), errors.AuthFailed),
        (error(404, "The model does not exist"), errors.UnknownModel),
        (error(400, "Too long", code="context_length_exceeded"), errors.ContextOverflow),
        (Raw(f"<html><title>{KEY}</title>", 403, {"Content-Type": "text/html"}), errors.ModelError),
        (Raw(iter(lambda: ":" * 2**20, None), headers=SSE), errors.ModelError),
    ],
    ids=["key", "model", "overflow", "html", "endless"],
)
async def test_a_permanent_failure_takes_one_request_and_the_key_is_not_recorded(connect, tmp_path, response, kind):
    model, server = connect(OpenAIChat, response)
    with pytest.raises(kind) as caught:
        await Agent("a", model=model).run("Hi", store=tmp_path / "runs.db")
    assert len(server.requests) == 1 and caught.value.fix and KEY not in str(caught.value)
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


async def test_a_large_budget_asks_for_no_more_output_than_a_model_can_give(connect, wire):
    model, server = connect(wire, "ok", price=Price(1, 1))
    await Agent("a", model=model).run("Hi", budget=Budget(usd=100))
    body = server.requests[0].json
    assert body.get("max_tokens", body.get("max_output_tokens", 0)) <= 16384
