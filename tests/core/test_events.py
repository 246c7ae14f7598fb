import asyncio
import json

import pytest
from kit import agent

from stretto import Approval, MemoryStore, Parallel, Sequential, emit, flow, step
from stretto.errors import RunCancelled, RunError, StepFailed
from stretto.events import Delta, Emitted

pytestmark = pytest.mark.looptime


async def test_tokens_from_two_levels_down_arrive_live_and_have_their_paths():
    nested = Sequential([Parallel([agent("w", "one two", 1), agent("w", "three", 2)]), agent("last", "end", 60)])
    seen = []
    async with nested.stream("x") as events:
        async for event in events:
            json.dumps(event.to_json())
            if isinstance(event, Delta):
                seen.append((event.path.removeprefix("sequential/"), event.text, events.done))
    assert seen[:3] == [("parallel/w", "one ", False), ("parallel/w", "two", False), ("parallel/w#2", "three", False)]
    assert (await events.result()).output == "end"


async def test_a_run_goes_on_with_nobody_reading_and_a_reader_can_catch_up():
    handle = (agent("a", seconds=1) >> agent("b", seconds=1)).start("x")
    waiter = asyncio.create_task(handle.result())
    await asyncio.sleep(0.5)
    waiter.cancel()
    assert (await handle.result()).output == "<<x>>"
    every = [event async for event in handle.events()]
    assert [event async for event in handle.events(after=every[2].seq)] == every[3:]


async def test_a_cancelled_handle_leaves_a_run_that_a_new_one_resumes():
    store, slow = MemoryStore(), agent(seconds=9)
    handle = slow.start("x", store=store)
    await asyncio.sleep(1)
    await handle.cancel()
    with pytest.raises(RunCancelled):
        await handle.result()
    assert (await slow.start(run_id=handle.run_id, store=store).result()).output == "<x>"


async def test_replay_is_silent():
    @flow
    async def main(input):
        emit("before", n=1)
        await Approval()(await agent()(input))
        emit("after", n=2)

    paused = await main.run("x")
    events = [event async for event in main.start(run_id=paused.run_id, answers={paused.pending[0].id: True})]
    assert [event.name for event in events if isinstance(event, Emitted)] == ["after"]
    assert not [event for event in events if event.path == "main/agent"]


async def test_a_failure_in_a_stream_does_not_pass_unseen():
    async def broken(input):
        raise ValueError

    with pytest.raises(StepFailed):
        async with step(broken).stream("x") as events:
            assert [event.status async for event in events if event.type == "finished"] == ["failed"]


async def test_a_run_that_cannot_start_raises_from_its_events():
    done = await agent().run("x")
    with pytest.raises(RunError):
        await anext(agent().start("other", run_id=done.run_id).events())
