"""A resume that leaves folded items out does, asks and gives just what one that replays them does.

Random fan-outs go through attempts that fail, pause or die. After each, the run is finished in both ways.
STRETTO_TEST_PROGRAMS sets how many are tried. A failure names its seed.
"""

import asyncio
import contextlib
import enum
import os
import random
from collections import Counter
from dataclasses import replace

import pytest
from pydantic import BaseModel

from stretto import (
    Agent,
    Approval,
    Budget,
    Each,
    MemoryStore,
    Parallel,
    Race,
    Reflect,
    Sequential,
    StrettoError,
    Vote,
    flow,
    step,
    tool,
)
from stretto.core import blame, folding
from stretto.journal.leaving_out import LeanJournal
from stretto.journal.records import GAP
from stretto.testing import FunctionModel, ToolCall

pytestmark = [pytest.mark.looptime, pytest.mark.usefixtures("loop_clock")]

PROGRAMS = int(os.environ.get("STRETTO_TEST_PROGRAMS", "60"))
TOKEN = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


@pytest.fixture(autouse=True)
def small_folds(monkeypatch):
    monkeypatch.setattr(folding, "ITEMS_IN_A_FOLD", 2)


class LeavesItemsOut(MemoryStore):
    leaves_items_out = True
    gaps = 0

    async def open(self, run_id, *, lean=False):
        log = await super().open(run_id)
        journal = LeanJournal()
        journal.extend(log.records)
        log.records = journal.records
        self.gaps = sum(record is GAP for record in log.records)
        return log


async def holding(store, info, records):
    log = await store.open("r")
    log.describe(info.copy())
    for record in records:
        log.append(record)
    await log.close()
    return store


class Mood(enum.StrEnum):
    GOOD = "good"


class Label(BaseModel):
    text: str
    mood: Mood
    note: str = "none"


class World:
    """What a flow reaches. Each answer follows from what is asked, and takes a time that does too."""

    def __init__(self, seed):
        self.seed = seed
        self.did = Counter()
        self.failing = set()
        self.takes_other_way = False
        self.is_strict = False

    async def reach(self, what, text):
        chance = random.Random(f"{self.seed} {what} {text}")
        await asyncio.sleep(chance.uniform(0.1, 3))
        self.did[what, text] += 1
        if any(f"item {number}." in text for number in self.failing):
            raise ConnectionError("down")
        return chance

    def agent(self, name, answer=None, **options):
        async def reply(request):
            chance = await self.reach(name, " | ".join(message.text for message in request.messages))
            return answer(request, chance) if answer else f"{name} on {request.prompt}"

        return Agent(name, model=FunctionModel(reply, retries=0), **options)

    def step(self, name, answer=lambda text, chance: f"done {text}", **options):
        async def act(text):
            return answer(text, await self.reach(name, str(text)))

        return step(act, name=name, **options)


def rarely(usual, rare):
    return lambda given, chance: f"{rare if chance.random() < 0.2 else usual} {getattr(given, 'prompt', given)}"


def with_a_tool(world, **options):
    @tool(**options)
    async def look(text: str) -> str:
        chance = await world.reach("look", text)
        return f"found {text} {'password=hunter2hunter2' if chance.random() < 0.05 else ''}"

    def answer(request, chance):
        last = request.messages[-1]
        if last.role == "user" and chance.random() < 0.6:
            return ToolCall("look", {"text": last.text}, "call")
        return f"so {last.text}"

    return world.agent("user_of_tools", answer, tools=[look])


def typed(world):
    def answer(request, chance):
        return {"text": request.prompt, "mood": "good"} | ({"note": "some"} if chance.random() < 0.5 else {})

    return world.agent("labeller", answer, output=Label)


def judged(world):
    critic = world.agent(
        "critic", lambda request, chance: {"passed": chance.random() < 0.7, "score": 0.9, "feedback": "More."}
    )
    return Reflect(world.agent("writer"), critic, max_iterations=1)


def by_hand(world):
    @flow(self_contained=True)
    async def item(text: str) -> list[str]:
        first, second = await asyncio.gather(world.agent("first")(text), world.step("send")(text))
        try:
            return [second, await asyncio.wait_for(world.agent("slow")(first), 2.5)]
        except TimeoutError:
            return [second]

    return item


ITEMS = [
    by_hand,
    lambda world: world.agent("plain"),
    lambda world: world.agent("blurter", rarely("fine", TOKEN)),
    lambda world: world.step("send"),
    lambda world: world.step("send", lambda text, chance: None),
    lambda world: world.step("read", idempotent=True, timeout=2.5),
    lambda world: world.step("fetch", rarely("page", TOKEN)) >> world.agent("reader"),
    lambda world: world.agent("writer") >> world.step("send"),
    lambda world: Parallel([typed(world), world.step("send")]),
    lambda world: Race([world.agent("hare"), world.agent("tortoise")]),
    lambda world: world.step("split", lambda text, chance: [text + part for part in "abcd"]) >> Each(typed(world)),
    with_a_tool,
    lambda world: with_a_tool(world, needs_approval=True),
    lambda world: Vote([world.agent(name, lambda request, chance: chance.choice("aab")) for name in "xyz"]),
    typed,
    judged,
]


def then_more(world, each):
    return Sequential([each, Approval(), Each(world.agent("second")), Approval(), world.step("publish")])


def in_a_race(world, each):
    slow = Sequential([world.agent(f"slow{number}") for number in range(5)])
    return Sequential([Race([each, slow]), Approval(), world.step("publish")])


def in_a_function(world, each):
    @flow
    async def main(items):
        if world.takes_other_way:
            items = items[1:]
        result = await each.attempt(items)
        if world.is_strict and result.steps[0].ok:
            blame(result.steps[0])
            raise ValueError("the first is not good enough")
        await Approval()(result.best)
        return await world.step("publish")(result.best)

    return main


def beside_a_task(world, each):
    @flow
    async def main(items):
        ended = []

        async def noting(call):
            ended.append(await call)

        await asyncio.gather(noting(each(items)), noting(world.step("nap", timeout=100)("a while")))
        await Approval()(ended)
        return await world.agent("summer")(ended)

    return main


def with_a_refund(world, each):
    @flow
    async def main(items):
        try:
            return await Approval()(await each(items))
        except StrettoError:
            await world.step("refund")("all")
            raise

    return main


AROUND = [then_more, then_more, in_a_race, in_a_function, in_a_function, beside_a_task, with_a_refund]


def build(seed):
    chance = random.Random(seed)
    world = World(seed)
    options = {"max_concurrent": chance.choice([1, 3, 16]), "min_success": chance.choice([None, None, 1, 11])}
    if chance.random() < 0.2:
        options["merge"] = world.step("merge", lambda outputs, chance: outputs)
    each = Each(ITEMS[seed % len(ITEMS)](world), **options)
    return world, chance.choice(AROUND)(world, each)


def seen_of(result):
    """What a user can see of a result. Whether a step failed too, or was cancelled first, is a matter of timing."""
    messages = [message.to_json() for message in getattr(result, "messages", ())]
    own = (type(result), result.path, result.ok, repr(result.best), result.verified, messages)
    return *own, result.usage, sorted(result.warnings), [seen_of(each) for each in result.steps]


def answer_to(question):
    return {"cleanup": "continue", "outcome_unknown": "retry", "repeat": "retry"}.get(question.kind, True)


async def attempt(main, store, **options):
    items = [f"item {number}." for number in range(12)]
    try:
        return await main.run(items, run_id="r", store=store, **options)
    except StrettoError as error:
        if error.result is None:
            raise
        return error.result


async def finished(seed, store, takes_other_way, options):
    world, main = build(seed)
    world.takes_other_way = takes_other_way
    asked = []

    def on_question(question):
        asked.append(repr(question))
        return answer_to(question)

    result = await attempt(main, store, on_question=on_question, budget=Budget(calls=1000), **options)
    return world.did, sorted(asked), result.status, type(result.error), seen_of(result)


async def trial(seed):
    """Gives how many of its resumes left something out."""
    chance = random.Random(f"mishaps {seed}")
    world, main = build(seed)
    store = LeavesItemsOut()
    answers = {}
    left_out = 0
    for _ in range(3):
        world.failing = set(chance.sample(range(4, 12), chance.choice([0, 0, 1, 2])))
        world.is_strict = chance.random() < 0.2
        before = len(store.records("r"))
        budget = Budget(calls=chance.choice([9, 1000, 1000, 1000]))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(chance.choice([6, 12, 1000, 1000, 1000])):
                await attempt(main, store, budget=budget, answers=answers)
        info, records = store.info("r"), store.records("r")
        if chance.random() < 0.3 and len(records) > before + 2:
            records = records[: chance.randrange((before + len(records)) // 2, len(records))]
            info = replace(info, status="running", pending=())
            store = await holding(LeavesItemsOut(), info, records)
        answers = {question.id: answer_to(question) for question in info.pending}

        options = chance.choice([{}, {}, {}, {"retry_failed": True}, {"allow_changes": True}])
        takes_other_way = chance.random() < 0.3
        lean, whole = await holding(LeavesItemsOut(), info, records), await holding(MemoryStore(), info, records)
        expected = await finished(seed, whole, takes_other_way, options)
        assert await finished(seed, lean, takes_other_way, options) == expected, f"seed {seed}"
        left_out += bool(lean.gaps)
    return left_out


async def test_leaving_folded_items_out_changes_nothing():
    left_out = [await trial(seed) for seed in range(PROGRAMS)]
    assert sum(left_out) > PROGRAMS
