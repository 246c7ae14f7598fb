"""A flow's tasks see their outcomes in one order, on the first attempt and on a resume."""

import asyncio
from contextlib import suppress

import pytest
from kit import agent, cut_off

from stretto import Approval, Each, MemoryStore, Parallel, Race, flow, sleep, step

pytestmark = pytest.mark.looptime


async def orders(work, seen):
    """What `work` adds to `seen` on a first attempt, and what it adds on a resume."""

    @flow
    async def main():
        await work()
        await Approval()("go on?")

    paused = await main.run()
    first = seen.copy()
    seen.clear()
    await main.resume(paused.run_id)
    return first, seen


async def test_outcomes_that_come_at_once_keep_their_order_after_an_inner_flows_tasks_have_ended():
    seen = []

    async def nested(name, levels):
        return (await asyncio.gather(nested(name, levels - 1)))[0] if levels else await agent(seconds=1)(name)

    async def note(name, levels):
        seen.append(await nested(name, levels))

    @flow
    async def brief():
        await asyncio.gather(agent()("x"))

    async def work():
        await asyncio.gather(agent()("first"))
        await brief()
        await asyncio.gather(*map(note, "abcd", (9, 0, 5, 2)))

    first, again = await orders(work, seen)
    assert (len(first), again) == (4, first)


@pytest.mark.parametrize("timeouts", [(60, None), (None, 60)])
async def test_outcomes_that_come_at_once_keep_their_order_when_one_is_under_a_timeout(timeouts):
    seen = []
    ready = asyncio.Event()

    async def note(name, timeout):
        async def wait() -> str:
            await ready.wait()
            return name

        seen.append(await step(wait, name=name, timeout=timeout)())

    async def work():
        asyncio.get_running_loop().call_later(1, ready.set)
        await asyncio.gather(*map(note, "ab", timeouts))

    first, again = await orders(work, seen)
    assert (len(first), again) == (2, first)


async def test_an_outcome_that_came_after_a_flows_own_timer_waits_for_it_again():
    seen = []

    async def impatient():
        with suppress(TimeoutError):
            await asyncio.wait_for(agent(seconds=60)("slow"), 0.5)
        seen.append("gave up")

    async def patient():
        seen.append(await agent(seconds=2)("late"))

    first, again = await orders(lambda: asyncio.gather(impatient(), patient()), seen)
    assert first == again == ["gave up", "<late>"]


async def test_a_branch_that_wakes_first_waits_for_the_earlier_outcome_of_one_that_wakes_with_it():
    seen = []

    def branch(name, delay, *durations):
        @flow(name=name)
        async def work(text: str):
            for seconds in durations:
                await asyncio.sleep(delay)
                seen.append(await agent(seconds=seconds)(name))

        return work

    branches = Parallel([branch("a", 0, 1), branch("b", 0.1, 2), branch("c", 0.1, 1, 4)])
    first, again = await orders(lambda: branches("x"), seen)
    assert first == again == ["<a>", "<c>", "<b>", "<c>"]


async def test_a_branch_that_comes_late_to_a_shorter_sleep_is_first_out_of_it_again():
    seen = []

    @flow
    async def early(text: str):
        await sleep(0.06)
        seen.append("early")

    @flow
    async def late(text: str):
        await asyncio.sleep(0)
        await sleep(0.05)
        seen.append("late")

    first, again = await orders(lambda: Parallel([early, late])("x"), seen)
    assert first == again == ["late", "early"]


@pytest.mark.parametrize(("winding_down", "expected"), [(0, ["race", "other"]), (2, ["other", "race"])])
async def test_the_time_that_a_loser_took_to_wind_down_keeps_its_place_in_the_order(winding_down, expected):
    seen = []

    @step(idempotent=True)
    async def loser(input) -> str:
        try:
            await asyncio.sleep(60)
        finally:
            await asyncio.sleep(winding_down)

    async def note(name, call):
        await call
        seen.append(name)

    async def work():
        race = Race([agent(seconds=1), loser])
        await asyncio.gather(note("race", race("x")), note("other", agent(seconds=2)("y")))

    assert await orders(work, seen) == (expected, expected)


async def with_wait_for(call, seconds):
    return await asyncio.wait_for(call(), seconds)


async def with_timeout(call, seconds):
    async with asyncio.timeout(seconds):
        return await call()


@pytest.mark.parametrize("limited", [with_wait_for, with_timeout])
@pytest.mark.parametrize("shape", ["each", "flows", "tasks", "napping"])
async def test_a_timer_that_fired_takes_no_other_with_it_on_resume(limited, shape):
    """The second request takes 1 s or never ends, and begins 2 s later for each further item."""
    agents = [(agent("first", seconds=2 * n + 0.1), agent("second", seconds=1 if n % 3 else 99)) for n in range(7)]

    async def work(number: int) -> str:
        first, second = agents[number]
        if shape == "napping":
            await asyncio.sleep(number / 100)
        text = await first(f"item {number}")
        try:
            return await limited(lambda: second(text), 2.5)
        except TimeoutError:
            return "late"

    @flow
    async def main():
        if shape in ("each", "napping"):
            outputs = await Each(flow(work))(list(range(7)))
        else:
            outputs = await asyncio.gather(*map(flow(work) if shape == "flows" else work, range(7)))
        await Approval()("go")
        return outputs

    store = MemoryStore()
    paused = await main.run(run_id="r", store=store)
    done = await main.resume("r", store=store, answers={paused.pending[0].id: True})
    assert done.output == ["late" if number % 3 == 0 else f"<<item {number}>>" for number in range(7)]
    assert [second.model.calls for _, second in agents] == [1] * 7


async def test_a_timer_that_was_held_back_runs_again_once_the_replay_is_over():
    never, store = agent("never", seconds=999), MemoryStore()

    @flow
    async def give_up_after(seconds: float) -> str:
        try:
            return await asyncio.wait_for(never(f"{seconds}"), seconds)
        except TimeoutError:
            return await agent()("late")

    main = Each(give_up_after)
    await cut_off(main.run([1, 50], run_id="r", store=store), 10)
    assert (await asyncio.wait_for(main.resume("r", store=store), 60)).output == ["<late>", "<late>"]


class SlowDisk(MemoryStore):
    async def open(self, *args, **options):
        log = await super().open(*args, **options)
        log.sync = lambda: asyncio.sleep(1)
        return log


@pytest.mark.parametrize("limited", [with_wait_for, with_timeout])
async def test_a_timer_that_fired_while_the_reply_was_being_stored_fires_again(limited):
    writer, store = agent(seconds=2), SlowDisk()

    @flow
    async def main():
        try:
            text = await limited(lambda: writer("x"), 2.5)
        except TimeoutError:
            text = "late"
        return await Approval()(text)

    [question] = (await main.run(run_id="r", store=store)).pending
    assert (await main.resume("r", store=store, answers={question.id: True})).output == "late"


async def test_no_timer_runs_out_because_the_replay_is_slow(monkeypatch):
    loop, store, lost_seconds = asyncio.get_running_loop(), MemoryStore(), []
    time = loop.time
    monkeypatch.setattr(loop, "time", lambda: time() + sum(lost_seconds))
    seconds_of_work = 0

    async def work(number):
        text = await asyncio.wait_for(agent(seconds=number / 10)(f"{number}"), 3)
        lost_seconds.append(seconds_of_work)
        return text

    @flow
    async def main():
        return await Approval()(await asyncio.gather(*map(work, range(9))))

    [question] = (await main.run(run_id="r", store=store)).pending
    seconds_of_work = 1
    assert (await main.resume("r", store=store, answers={question.id: True})).output == question.value


async def or_late(call, seconds):
    try:
        return await asyncio.wait_for(call, seconds)
    except TimeoutError:
        return "late"


@flow
async def never_in_time(text: str) -> str:
    return await or_late(agent(seconds=999)(text), 5)


@pytest.mark.parametrize("pause", [lambda: asyncio.sleep(2), lambda: or_late(asyncio.Event().wait(), 2)])
async def test_a_heartbeat_goes_on_while_a_resume_waits_for_another_calls_timer(pause):
    seen = []

    async def beat():
        for number in range(9):
            await pause()
            seen.append(await agent()(f"beat {number}"))

    async def work():
        beating = asyncio.create_task(beat())
        seen.append(await never_in_time("x"))
        beating.cancel()

    first, again = await orders(work, seen)
    assert first == again == ["<beat 0>", "<beat 1>", "late"]


async def test_a_timer_inside_another_fires_first_again():
    seen = []

    @flow
    async def inner():
        seen.append(await or_late(agent(seconds=999)("x"), 2))
        seen.append(await agent()("page"))
        await agent(seconds=999)("y")

    first, again = await orders(lambda: or_late(inner(), 6), seen)
    assert first == again == ["late", "<page>"]


async def test_timers_that_fired_together_are_waited_for_together():
    times = []

    @flow
    async def item(text: str) -> str:
        return await or_late(Parallel([agent("one", seconds=999), agent("other", seconds=999)])(text), 5)

    async def work():
        began = asyncio.get_running_loop().time()
        await Each(item)(list("abcdef"))
        times.append(round(asyncio.get_running_loop().time() - began))

    assert await orders(work, times) == ([5], [5])
