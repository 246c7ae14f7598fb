"""What every entrant is asked to do. It imports little, because process start is one of the measures.

Each model's answer depends on its prompt, so a right result shows that the data went through every agent.
"""

import asyncio
import os
import zlib
from functools import cache

SYSTEM = "Add one."
MODEL = "stub"
KEY = "unused"
SIDE = 8  # the DAG is SIDE chains of SIDE nodes, and each chain has its slow node in another place
SLOW, QUICK = 0.1, 0.01
TOKENS = 100  # in a streamed reply
TOOL_TURNS = 3
DOCUMENT_CHARS = 100_000


class Model:
    """The body of each in-process model: it waits, and then answers a number with the next, padded to `size`."""

    def __init__(self, wait=None, size=0):
        self.wait, self.size, self.calls = wait, size, 0

    async def reply(self, text):
        self.calls += 1
        if self.wait:
            await self.wait()
        answer = str(number(text) + 1)
        return f"{answer} {os.urandom(self.size // 2).hex()}"[: self.size] if self.size else answer


def after(seconds):
    return Model(lambda: asyncio.sleep(seconds))


def number(text):
    return int(text.partition(" ")[0])


async def add_one(number: int) -> int:
    """Add one to a number."""
    return number + 1


@cache
def report_type():
    from pydantic import BaseModel

    class Report(BaseModel):
        total: int
        steps: list[int]
        summary: str

    return Report


@cache
def _prose():
    """The paragraphs of Python's language reference: English with some code words and typographic quotes."""
    from pydoc_data.topics import topics

    paragraphs = (part for topic in topics.values() for part in topic.split("\n\n"))
    return "\n\n".join(dict.fromkeys(" ".join(part.split()) for part in paragraphs if part[:1].isalpha()))


def document(seed):
    """A long text that differs with the seed, so that no cache helps."""
    start = seed * 997 % (len(_prose()) - DOCUMENT_CHARS)
    return f"Part {seed}. {_prose()[start : start + DOCUMENT_CHARS]}."


def checksum(text):
    return str(zlib.crc32(text.encode()))


def tokens(seed):
    return [f"{seed + place} " for place in range(TOKENS - 1)] + ["end"]


def openai_client(url, transport):
    """The official SDK's client. On aiohttp it takes less CPU a call, and on its default transport it starts sooner."""
    from openai import AsyncOpenAI, DefaultAioHttpClient

    return AsyncOpenAI(
        base_url=url, api_key=KEY, http_client=DefaultAioHttpClient() if transport == "aiohttp" else None
    )


def in_turn(agents):
    """A plain loop over async functions, which costs the peers less than their workflow engines do."""

    async def run(text):
        for agent in agents:
            text = await agent(text)
        return text

    return run


def at_once(agents):
    return lambda text: asyncio.gather(*(agent(text) for agent in agents))
