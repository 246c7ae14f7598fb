"""What the runtime records of work that was cut off, and how it fares on another kind of event loop."""

import asyncio
import sys
import time

import pytest
from kit import agent, cut_off

from stretto import Approval, MemoryStore, flow, sleep, step
from stretto.core.frame import queued
from stretto.journal.read_only import ReadOnlyLog
from stretto.journal.reading import read_result
from stretto.journal.records import EffectBegun, EffectEnded


async def approve(question):
    return question.kind == "approval" or None


@pytest.mark.looptime
async def test_an_outcome_has_the_kind_of_its_effect():
    store = MemoryStore()
    await agent().run("x", run_id="r", store=store)
    effects = [record for record in store.records("r") if isinstance(record, EffectBegun | EffectEnded)]
    assert [record.kind for record in effects] == ["model", "model"]


@pytest.mark.looptime
async def test_a_side_effect_that_was_cut_off_while_it_waited_for_its_turn_is_done_unasked():
    store = MemoryStore()

    @step
    async def send() -> str:
        with queued():
            await asyncio.sleep(60)
        return "sent"

    await cut_off(send.run(run_id="r", store=store))
    assert [record.status for record in store.records("r") if isinstance(record, EffectEnded)] == ["skipped"]
    assert (await send.resume("r", store=store)).output == "sent"


@pytest.mark.looptime
async def test_a_timer_that_cut_off_a_sleep_does_so_again_before_the_sleep_can_end(monkeypatch):
    @flow
    async def main():
        try:
            async with asyncio.timeout(30):
                await sleep(60)
            said = "rested"
        except TimeoutError:
            said = "woken"
        return await Approval("Go on?")(said)

    store = MemoryStore()
    await main.run(run_id="r", store=store)
    tomorrow = time.time() + 86_400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert (await main.resume("r", store=store, on_question=approve)).output == "woken"


def patient(limits):
    """A flow that gives an agent, which takes a minute, as many seconds as `limits` starts with."""
    slow = agent("slow", seconds=60)

    @flow
    async def main():
        try:
            said = await asyncio.wait_for(slow("x"), limits[0])
        except TimeoutError:
            said = "late"
        return await Approval("Go on?")(said)

    return main


@pytest.mark.looptime
async def test_a_resume_waits_for_a_timer_only_as_long_as_it_took_before():
    await asyncio.sleep(10_000)  # the loop's clock does not start with the run
    limits = [5]
    main = patient(limits)
    store = MemoryStore()
    await main.run(run_id="r", store=store)
    limits[0] = 3600
    assert (await main.resume("r", store=store, on_question=approve)).output == "<x>"


@pytest.mark.looptime
async def test_reading_a_run_waits_for_its_timers_only_when_asked_to():
    main = patient([5])
    store = MemoryStore()
    await main.run(run_id="r", store=store, on_question=approve)
    loop = asyncio.get_running_loop()
    ended = loop.time()
    assert (await main.resume("r", store=store)).output == "late"
    assert loop.time() == ended

    log = ReadOnlyLog(store.info("r"), store.records("r"))
    result, is_replayed = await read_result(main, ..., log, {}, lambda: log.records, waits_for_timers=True)
    assert (result.output, is_replayed) == ("late", True)


class OpaqueLoop(asyncio.SelectorEventLoop):
    """Like uvloop, it shows nobody else what it is about to run."""

    def __getattribute__(self, name):
        if name in ("_ready", "_scheduled") and not sys._getframe(1).f_globals["__name__"].startswith("asyncio."):
            raise AttributeError(name)
        return super().__getattribute__(name)


def test_tasks_keep_their_order_across_a_pause_on_a_loop_that_hides_its_callbacks():
    @step
    async def work(turns: int) -> int:
        for _ in range(turns):
            await asyncio.sleep(0)
        return turns

    @flow
    async def main():
        order = []

        async def branch(turns, wake_ups):
            done = await work(turns)
            for _ in range(wake_ups):
                await asyncio.sleep(0)
            order.append(done)

        await asyncio.gather(branch(9, 0), branch(1, 50))
        return await Approval("Go on?")(order)

    async def pause_and_resume():
        store = MemoryStore()
        [question] = (await main.run(run_id="r", store=store)).pending
        return await main.resume("r", store=store, answers={question.id: True})

    with asyncio.Runner(loop_factory=OpaqueLoop) as runner:
        assert runner.run(pause_and_resume()).output == [1, 9]
