import asyncio

import pytest

from stretto import Agent, Approval, Parallel, Sequential, Usage, concat_results, tool
from stretto.core.model import Message
from stretto.models import Price, Reply
from stretto.testing import FunctionModel, ToolCall


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
def agent():
    """Makes an agent whose every reply takes 100 tokens in and 10 out, which is $0.00014."""

    def make(name, answer="done", *, seconds=0, price=Price(1, 4), **options):  # noqa: B008
        async def respond(request):
            await asyncio.sleep(seconds)
            said = answer(request) if callable(answer) else answer
            message = Message("assistant", said) if isinstance(said, str) else Message("assistant", tool_calls=[said])
            return Reply(message, usage=Usage(100, 10))

        return Agent(name, model=FunctionModel(respond, price=price), **options)

    return make


@pytest.fixture
def pipeline(agent):
    """Nested and parallel, with a tool and a pause: four model calls before it, and one after."""

    @tool
    async def lookup(query: str) -> str:
        return f"facts on {query}"

    def research(request):
        return "found it" if request.messages[-1].role == "tool" else ToolCall("lookup", {"query": "wasm"}, "call_1")

    drafting = Sequential([agent("outliner"), agent("writer", "a draft")], name="drafting")
    both = Parallel([agent("researcher", research, tools=[lookup]), drafting], merge=concat_results, name="both")
    return Sequential([both, Approval("Publish?"), agent("publisher", "published")], name="pipeline")
