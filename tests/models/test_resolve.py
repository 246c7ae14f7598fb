"""Model strings, presets, and which key goes where. No test here sends to anything but its own server."""

import pytest

from stretto.core.errors import AuthFailed, DefinitionError
from stretto.core.model import Message, Request
from stretto.core.usage import Usage
from stretto.models import Anthropic, OpenAIChat, OpenAIResponses, Price, resolve

HI = Request([Message("user", "Hi")])


@pytest.mark.parametrize(
    ("spec", "kind", "name", "url"),
    [
        ("openai:gpt-5-mini", OpenAIResponses, "gpt-5-mini", "https://api.openai.com/v1"),
        (" OpenAI-Chat: gpt-5-mini\n", OpenAIChat, "gpt-5-mini", "https://api.openai.com/v1"),
        ("anthropic:claude-sonnet-4-5", Anthropic, "claude-sonnet-4-5", "https://api.anthropic.com"),
        ("ollama:qwen3:8b", OpenAIChat, "qwen3:8b", "http://127.0.0.1:11434/v1"),
    ],
)
def test_a_string_names_a_format_a_model_and_a_url(spec, kind, name, url):
    model = resolve(spec)
    assert (type(model), model.name, model.base_url) == (kind, name, url)
    assert resolve(spec) is model


@pytest.mark.parametrize(
    ("spec", "advice"),
    [
        ("antropic:x", 'Did you mean "anthropic"'),
        ("gpt-5-mini", "provider:name"),
        ("openai:", "no name"),
        ("fast", "STRETTO_MODEL_FAST"),
        ("azure:mine", "AZURE_OPENAI_ENDPOINT"),
    ],
)
def test_a_bad_string_says_what_to_write(spec, advice):
    with pytest.raises(DefinitionError, match=advice):
        resolve(spec)


@pytest.mark.parametrize(
    "settings",
    [
        {"base_url": "localhost:8000"},
        {"base_url": "http://localhost:port"},
        {"base_url": "http://me:hunter22@localhost"},
        {"provider": "grok"},
        {"max_concurrent": 0},
        {"timeout": "10"},
        {"retries": -1},
        {"price": (1, 2)},
        {"typed_output": "strict"},
        {"client": "not a client"},
    ],
    ids=str,
)
def test_a_bad_setting_is_refused_at_construction(settings):
    with pytest.raises(DefinitionError) as caught:
        OpenAIChat("m", **settings)
    assert caught.value.fix and "hunter22" not in str(caught.value)


def test_tiers_follow_the_environment(monkeypatch):
    monkeypatch.setenv("STRETTO_MODEL", "groq:usual")
    assert resolve("fast").name == "usual"
    monkeypatch.setenv("STRETTO_MODEL_FAST", "groq:small")
    assert (resolve("fast").name, resolve("deep").name) == ("small", "usual")


@pytest.mark.parametrize(
    ("prefix", "variable", "value", "url"),
    [
        ("ollama", "OLLAMA_HOST", "box", "http://box:11434/v1"),
        ("ollama", "OLLAMA_HOST", "box:99", "http://box:99/v1"),
        ("ollama", "OLLAMA_HOST", "0.0.0.0", "http://127.0.0.1:11434/v1"),
        ("ollama", "OLLAMA_HOST", ":99", "http://127.0.0.1:99/v1"),
        ("azure", "AZURE_OPENAI_ENDPOINT", "https://mine.openai.azure.com/", "https://mine.openai.azure.com/openai/v1"),
        ("openai-chat", "OPENAI_BASE_URL", "http://box/v1/ ", "http://box/v1"),
    ],
)
def test_urls_are_read_as_people_write_them(monkeypatch, prefix, variable, value, url):
    monkeypatch.setenv(variable, value)
    assert resolve(f"{prefix}:m").base_url == url


async def test_a_changed_environment_is_honoured(serve, monkeypatch):
    server = serve("ok")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    await resolve("openai-chat:m").complete(HI)
    monkeypatch.setenv("OPENAI_API_KEY", "new")
    await resolve("openai-chat:m").complete(HI)
    assert [request.headers["Authorization"] for request in server.requests] == [None, "Bearer new"]


async def test_a_key_in_the_environment_goes_only_to_its_provider(serve, wire, monkeypatch):
    server = serve("ok")
    for provider in ("OPENAI", "ANTHROPIC", "GROQ"):
        monkeypatch.setenv(f"{provider}_API_KEY", f"key-of-{provider}")
    for provider in (None, "vllm", "groq"):
        await wire("m", provider=provider, base_url=server.url).complete(HI)
    keys = [[value[-11:] for value in request.headers.values() if "key-of" in value] for request in server.requests]
    assert keys == [[], [], ["key-of-GROQ"]]


async def test_a_missing_key_names_its_variable_and_sends_nothing(serve):
    server = serve("ok")
    with pytest.raises(AuthFailed, match="GROQ_API_KEY"):
        await OpenAIChat("m", provider="groq", base_url=server.url).complete(HI)
    assert not server.requests


def cost(model):
    return Usage(1000, 100).priced(model.price).usd


@pytest.mark.parametrize(
    "spec",
    [
        "openai:gpt-5-mini",
        "anthropic:claude-sonnet-4-5",
        "gemini:gemini-2.5-flash",
        "openrouter:openai/gpt-4o",
        "groq:llama-3.3-70b-versatile",
        "deepseek:deepseek-chat",
        "mistral:mistral-large-latest",
        "xai:grok-4",
    ],
)
def test_hosted_presets_have_listed_prices(spec):
    assert cost(resolve(spec)) > 0


def test_a_price_is_zero_only_on_a_local_server():
    assert cost(resolve("ollama:qwen3")) == 0
    assert cost(resolve("ollama:gpt-oss:120b-cloud")) is None
    assert cost(OpenAIChat("homemade", base_url="http://box/v1")) is None
    assert cost(OpenAIChat("homemade", base_url="http://box/v1", price=Price(1, 10))) == 0.002


def test_a_presets_url_brings_its_settings():
    model = OpenAIChat("deepseek-chat", base_url="https://api.deepseek.com/v1")
    assert (model.price, model.typed_output) == ("deepseek:deepseek-chat", "json")
