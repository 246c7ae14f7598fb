"""The default model itself. The first run downloads it."""

import json
import runpy
from pathlib import Path

import pytest

from stretto.core.model import Message, Request
from stretto.models.local import LocalModel

pytestmark = [pytest.mark.live, pytest.mark.timeout(600)]
EXAMPLES = Path(__file__).parents[2] / "examples"


async def test_the_demo_merges_each_analysts_findings():
    main = runpy.run_path(str(EXAMPLES / "incident.py"))["main"]
    result = await main.run((EXAMPLES / "incident-report.md").read_text("utf-8"), model="local:default")
    assert [fact for fact in ("3,200", "$58,000", "gift card", "21 March") if fact not in result.output] == []
    assert (result.usage.calls, result.usage.usd) == (4, 0)


async def test_a_schema_is_enforced_on_a_streamed_reply():
    schema = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
    pieces = []
    request = Request(
        [Message("user", "What is the capital of France?")],
        schema=schema | {"additionalProperties": False},
        temperature=0,
        on_delta=lambda _, piece: pieces.append(piece),
    )
    reply = await LocalModel().complete(request)
    assert (json.loads("".join(pieces)), reply.guarantee) == ({"city": "Paris"}, "constrained")
