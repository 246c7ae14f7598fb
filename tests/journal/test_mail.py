"""Signals, answers and cancellations from outside a run, and waits that outlast a process."""

import asyncio
import time

import pytest
from kit import agent, cut_off
from pydantic import BaseModel

from stretto import Answer, Approval, Ask, Each, MemoryStore, Parallel, Race, Runs, Signal, flow, sleep, step
from stretto.errors import AnswerRefused, BadInput, Expired, LimitExceeded, RunCancelled, RunError


class Payment(BaseModel):
    amount: int


@pytest.fixture
def store(any_store):
    return any_store


@pytest.fixture
def runs(store):
    return Runs(store)


async def until(condition):
    async with asyncio.timeout(30):
        while not (found := condition()):
            await asyncio.sleep(0.005)
    return found


def shown(store, field):
    return lambda: getattr(store.info("r"), field, None)


def due(store, later=0):
    return [info.id for info in store.due(["main"], time.time() + later, 10)]


async def test_signals_sent_before_and_during_the_wait_are_each_used_once(store, runs):
    @flow
    async def main():
        return [(await Signal("paid", output=Payment)(None)).amount for _ in range(3)]

    runs.signal("r", "paid", {"amount": 1}, signal_id="a")
    assert not runs.signal("r", "paid", {"amount": 1}, signal_id="a")
    runs.signal("r", "paid", {"amount": "lots"})
    first = main.start(None, run_id="r", store=store)
    [wait] = await until(shown(store, "waits"))
    await first.cancel()
    runs.signal("r", "paid", Payment(amount=2))
    second = main.start(run_id="r", store=store)
    await until(shown(store, "waits"))
    runs.signal("r", "paid", {"amount": 3})
    assert (wait.kind, wait.name, (await second.result()).output) == ("signal", "paid", [1, 2, 3])
    assert "does not fit" in runs.steps("r").steps[1].events[-1].value["text"]


@pytest.mark.parametrize("signal_id", ["", "x" * 201, "a\0b", "\ud800"], ids=["empty", "long", "nul", "surrogate"])
def test_a_signal_id_that_a_store_could_not_keep_is_refused(signal_id):
    with pytest.raises(BadInput, match="cannot be a signal's id"):
        Runs(MemoryStore()).signal("order", "paid", 1, signal_id=signal_id)


async def test_a_signal_to_a_completed_run_and_a_huge_one_are_refused(store, runs):
    await agent().run("x", run_id="r", store=store)
    with pytest.raises(RunError, match="has completed"):
        runs.signal("r", "paid")
    with pytest.raises(LimitExceeded):
        runs.signal("other", "paid", "x" * 2_000_000)


async def test_a_served_run_pauses_while_it_only_waits_and_is_due_when_that_ends(store, runs):
    @flow
    async def main():
        value = await Signal("go")(None)
        await sleep(3600)
        return value

    assert ((await main.run(run_id="r", store=store, served_as="main")).status, due(store, 9999)) == ("paused", [])
    runs.signal("r", "go", 7)
    assert (due(store), store.due(["other"], time.time(), 10)) == (["r"], [])
    await main.resume("r", store=store, served_as="main")
    wake_at = store.info("r").wake_at
    assert (due(store), due(store, 3601)) == ([], ["r"])
    await main.resume("r", store=store, served_as="main")
    assert store.info("r").wake_at == pytest.approx(wake_at, abs=0.01)


@pytest.mark.looptime
async def test_a_resumed_sleep_waits_only_for_what_is_left(monkeypatch):
    @flow
    async def main():
        await sleep(100)

    loop = asyncio.get_running_loop()
    monkeypatch.setattr(time, "time", lambda: 1e9 + loop.time())
    await cut_off(main.run(run_id="r", store=(store := MemoryStore())), after=30)
    await asyncio.sleep(50)
    await main.resume("r", store=store)
    assert loop.time() == pytest.approx(100, abs=0.1)


@pytest.mark.parametrize("sent_after", [5, 20])
async def test_a_signal_counts_by_when_it_was_sent_and_not_by_when_it_is_read(store, runs, monkeypatch, sent_after):
    paid, start = Signal("paid", expires_in=10), time.time()
    await paid.run(run_id="r", store=store, served_as="main")
    monkeypatch.setattr(time, "time", lambda: start + sent_after)
    runs.signal("r", "paid", 1)
    monkeypatch.setattr(time, "time", lambda: start + 60)
    if sent_after < 10:
        assert (await paid.resume("r", store=store)).output == 1
    else:
        with pytest.raises(Expired):
            await paid.resume("r", store=store)


async def test_a_question_is_answered_while_another_branch_works(store, runs):
    approved = asyncio.Event()

    async def work(input):
        await approved.wait()
        return "worked"

    async def release(input):
        approved.set()
        return input

    handle = Parallel([Approval() >> release, work]).start("x", run_id="r", store=store)
    [question] = await until(shown(store, "pending"))
    runs.answer("r", {question.id: Answer(value="edited", by="support")})
    assert (await handle.result()).output == ["edited", "worked"]
    with pytest.raises(AnswerRefused, match="already answered by support"):
        runs.answer("r", {question.id: False})


async def test_the_first_answer_to_a_paused_run_stands(store, runs):
    [question] = (await Approval().run("x", run_id="r", store=store)).pending
    runs.answer("r", {question.id: Answer(by="first")})
    with pytest.raises(AnswerRefused, match="by first"):
        runs.answer("r", {question.id: False})
    with pytest.raises(AnswerRefused, match="by first"):
        await Approval().resume("r", store=store, answers={question.id: False})
    assert (await Approval().resume("r", store=store)).output == "x"


async def test_an_answer_that_does_not_fit_can_be_corrected(store, runs):
    ask = Ask("How many?", output=int)
    [question] = (await ask.run("x", run_id="ask", store=store)).pending
    with pytest.raises(AnswerRefused, match="does not fit"):
        runs.answer("ask", {question.id: "many"})

    edit = step(lambda: 5) >> Approval()
    [question] = (await edit.run(run_id="r", store=store)).pending
    runs.answer("r", {question.id: Answer(value="five")})  # only the flow knows that this is not a number
    assert "does not fit" in (await edit.resume("r", store=store)).warnings[0]
    runs.answer("r", {question.id: Answer(value=6)})
    assert (await edit.resume("r", store=store)).output == 6


async def test_mail_overtakes_a_handler_that_is_still_thinking(store, runs):
    async def never(question):
        await asyncio.Event().wait()

    handle = Approval().start("x", run_id="r", store=store, on_question=never)
    [question] = await until(shown(store, "pending"))
    runs.answer("r", {question.id: True})
    assert (await handle.result()).output == "x"


async def test_a_working_run_and_a_paused_one_are_cancelled_and_can_be_resumed(store, runs):
    slow = agent(seconds=60)
    handle = slow.start("x", run_id="r", store=store)
    await until(lambda: slow.model.active and store.info("r"))
    runs.cancel("r")
    with pytest.raises(RunCancelled):
        await handle.result()
    slow.model.seconds = 0
    assert (runs.info("r").status, (await slow.resume("r", store=store)).ok) == ("cancelled", True)

    await Approval().run("x", run_id="paused", store=store, served_as="main")
    runs.cancel("paused")
    assert (runs.info("paused").status, due(store)) == ("cancelled", [])
    assert (await Approval().resume("paused", store=store)).status == "paused"


async def test_a_suspended_run_finishes_its_effects_and_starts_no_others(store):
    stop, done = asyncio.Event(), []

    async def work(item):
        stop.set()
        await asyncio.sleep(0.01)
        done.append(item)

    each = Each(work, max_concurrent=1)
    paused = await each.run([1, 2, 3], run_id="r", store=store, served_as="main", suspend_on=stop)
    assert (paused.status, paused.pending, done, due(store)) == ("paused", (), [1], ["r"])
    assert ((await each.resume("r", store=store)).ok, done) == (True, [1, 2, 3])


async def test_waits_for_signals_do_not_use_up_a_fan_outs_places(store):
    await Each(Signal("go"), max_concurrent=2).run([*range(5)], run_id="r", store=store, served_as="main")
    assert len(store.info("r").waits) == 5


async def test_a_wait_that_loses_a_race_leaves_its_signal_for_the_next(store, runs):
    either = Race([Signal("a", output=str, expires_in=5), Signal("b", output=str, expires_in=5)])

    @flow
    async def main() -> list[str]:
        return [await either(None) for _ in range(4)]

    for value in ("a1", "b1", "a2", "b2"):
        runs.signal("r", value[0], value)
    assert sorted((await main.run(run_id="r", store=store)).output) == ["a1", "a2", "b1", "b2"]


@pytest.mark.looptime
async def test_a_served_run_keeps_the_deadline_of_its_own_timer():
    @flow
    async def main() -> str:
        try:
            return await asyncio.wait_for(Signal("payment", output=str)(), 60)
        except TimeoutError:
            return "escalated"

    assert (await main.run(store=MemoryStore(), served_as="main")).output == "escalated"


async def test_a_pause_says_that_it_drops_a_timer_of_the_flow():
    @flow
    async def main() -> str:
        return await asyncio.wait_for(Approval("Ship it?")("order"), 60)

    paused = await main.run()
    assert (paused.status, len(paused.warnings)) == ("paused", 1)
    assert "expires_in=" in paused.warnings[0]
