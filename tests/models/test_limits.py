"""Shared limits, on virtual time. A stand-in for an SDK client takes the place of a socket."""

import asyncio
import itertools
import math
from types import SimpleNamespace

import pytest

from stretto import Agent, Parallel
from stretto.core.errors import RateLimited
from stretto.core.model import Message, Request
from stretto.models import OpenAIChat

pytestmark = pytest.mark.looptime
HI = Request([Message("user", "Hi")], max_tokens=400)
_hosts = itertools.count()


class APIStatusError(Exception):
    def __init__(self, retry_after):
        self.status_code, self.body = 429, {"message": "Slow down"}
        self.response = SimpleNamespace(headers={"retry-after": str(retry_after)})


class Client:
    """Answers after `latency`, or with a 429 if `busy(self)` gives a time to wait."""

    def __init__(self, latency=1.0, tokens=400, busy=lambda client: None):
        self.base_url, self.chat, self.completions = f"http://limits-{next(_hosts)}.invalid", self, self
        self.latency, self.tokens, self.busy = latency, tokens, busy
        self.start, self.sent, self.accepted = asyncio.get_running_loop().time(), [], []

    def with_options(self, max_retries):
        return self

    async def create(self, **_):
        self.sent.append(round(asyncio.get_running_loop().time() - self.start, 3))
        if not (wait := self.busy(self)):
            self.accepted.append(self.sent[-1])
        await asyncio.sleep(self.latency)
        if wait:
            raise APIStatusError(wait)
        body = {"choices": [{"message": {"content": "ok"}}], "usage": {"prompt_tokens": self.tokens}}
        return SimpleNamespace(to_dict=lambda **_: body)

    post = create


async def send(client, count, **limits):
    """Each request comes from a model of its own."""
    await asyncio.gather(*(OpenAIChat(f"m{n}", client=client, **limits).complete(HI) for n in range(count)))
    return client.sent


async def test_models_on_an_endpoint_share_its_concurrency():
    assert await send(Client(), 5, max_concurrent=2) == [0, 0, 1, 1, 2]


async def test_another_endpoint_has_limits_of_its_own():
    assert await asyncio.gather(*(send(Client(), 2, max_concurrent=1) for _ in range(2))) == [[0, 1], [0, 1]]


async def test_no_minute_holds_more_requests_than_allowed():
    assert await send(Client(), 5, requests_per_minute=2) == [0, 0, 60, 60, 120]


async def test_no_minute_holds_more_tokens_than_allowed():
    assert await send(Client(), 3, tokens_per_minute=1000) == [0, 0, 60]


async def test_tokens_that_were_not_used_are_given_back():
    assert await send(Client(latency=0.9, tokens=10), 3, tokens_per_minute=1000) == [0, 0, 1]


async def test_a_request_larger_than_the_limit_goes_alone():
    assert await send(Client(), 2, tokens_per_minute=100) == [0, 60]


async def test_a_cancelled_request_gives_up_its_place():
    client = Client()
    model = OpenAIChat("m", client=client, max_concurrent=1, requests_per_minute=2)
    first, second, third = (asyncio.create_task(model.complete(HI)) for _ in range(3))
    await asyncio.sleep(0.5)
    first.cancel(), second.cancel()
    await third
    assert client.sent == [0, 0.5]


async def test_one_429_holds_back_every_model_on_the_endpoint():
    client = Client(busy=lambda client: 10 if len(client.sent) == 1 else None)
    with pytest.raises(RateLimited):
        await send(client, 1)
    _, *later = await send(client, 30)
    assert min(later) >= 11 and max(later) < 30 and len(set(later)) > 25


@pytest.mark.parametrize(("allowed", "seconds"), [(5, 1), (1, 1), (3, 60)])
async def test_thirty_branches_finish_on_a_server_that_takes_only_a_few_at_a_time(allowed, seconds):
    def busy(client):
        recent = [time for time in client.accepted if time > client.sent[-1] - seconds]
        return math.ceil(recent[0] + seconds - client.sent[-1]) if len(recent) >= allowed else None

    client = Client(latency=0.05, busy=busy)
    branches = [Agent(f"a{n}", model=OpenAIChat("m", client=client)) for n in range(30)]
    assert (await Parallel(branches, max_concurrent=30).run("Hi")).output == ["ok"] * 30


async def test_waiting_for_a_limit_counts_against_no_timeout():
    agent = Agent("a", model=OpenAIChat("m", client=Client(), requests_per_minute=1), timeout=5)
    assert (await Parallel([agent, agent]).run("Hi")).output == ["ok", "ok"]
