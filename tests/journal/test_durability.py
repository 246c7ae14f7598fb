"""What is on disk at each moment, and what a run makes of it after its process has died."""

import asyncio
from dataclasses import replace

import pytest
from kit import agent, cut_off

from stretto import Approval, Budget, MemoryStore, RunContext, flow, step

pytestmark = pytest.mark.looptime


class Disk(MemoryStore):
    """Knows which records of its one run have been synced."""

    synced = 0

    async def open(self, *args, **options):
        log = await super().open(*args, **options)
        log.sync = self._note_sync
        return log

    def _note_sync(self):
        self.synced = len(self.records("r"))

    async def after_a_power_cut(self):
        store = Disk()
        if self.synced:
            log = await store.open("r")
            log.describe(replace(self.info("r")))
            for record in self.records("r")[: self.synced]:
                log.append(record)
            await log.close()
        return store


async def killed(main, store, **options):
    """The store as it is when the power goes, a second into an attempt."""
    handle = main.start(None, run_id="r", store=store, **options)
    await asyncio.sleep(1)
    assert not handle.done
    left = await store.after_a_power_cut()
    await handle.cancel()
    return left


async def test_a_side_effect_is_on_disk_before_it_begins():
    @step
    async def send() -> None:
        await asyncio.sleep(60)

    paused = await send.run(run_id="r", store=await killed(send, Disk()))
    assert [question.kind for question in paused.pending] == ["outcome_unknown"]


async def test_an_outcome_is_on_disk_before_the_flow_sees_it():
    writer = agent()

    @flow
    async def main():
        await writer("x")
        await asyncio.sleep(60)

    await main.run(run_id="r", store=await killed(main, Disk()))
    assert writer.model.calls == 1


async def test_each_request_that_died_with_its_process_keeps_its_reservation():
    writer = agent(seconds=60, max_tokens=400)

    @flow
    async def main():
        await writer("x")

    store = await killed(main, Disk(), budget=Budget(output_tokens=1000))
    await main.run(run_id="r", store=await killed(main, store))
    assert [request.max_tokens for request in writer.model.requests] == [400, 400, 200]


@pytest.mark.parametrize(("has_a_key", "asks"), [(False, []), (True, ["repeat"])])
async def test_an_idempotent_step_that_died_takes_other_input_unasked_unless_it_has_a_key(has_a_key, asks):
    async def plain(edition: int) -> None:
        await asyncio.sleep(60)

    async def keyed(edition: int, context: RunContext) -> str:
        await asyncio.sleep(60)
        return context.idempotency_key

    editions = [1, 2]

    @flow
    async def main():
        put = step(keyed if has_a_key else plain, idempotent=True)
        await asyncio.gather(agent(seconds=0.5)("its outcome syncs the journal"), put(editions.pop(0)))

    store = await killed(main, Disk())
    assert [question.kind for question in (await main.run(run_id="r", store=store)).pending] == asks


async def test_deaths_in_a_row_are_counted_until_an_attempt_ends():
    store = Disk()
    counts = []

    @step(idempotent=True)
    async def crashing(context: RunContext) -> None:
        counts.append(store.info("r").deaths)
        await asyncio.sleep(60)

    for _ in range(3):
        store = await killed(crashing, store)
    await cut_off(crashing.resume("r", store=store))
    await crashing.resume("r", store=store)
    assert (counts, store.info("r").deaths) == ([0, 1, 2, 3, 0], 0)


async def test_a_question_can_be_answered_after_a_death_in_the_middle_of_its_cancellation():
    main = Approval()
    store = Disk()
    await cut_off(main.run("x", run_id="r", store=store, on_question=lambda question: asyncio.sleep(60)))
    store.synced = 1 + [record.type for record in store.records("r")].index("outcome")
    store.info("r").status = "running"
    store = await store.after_a_power_cut()
    [question] = (await main.resume("r", store=store)).pending
    assert (await main.resume("r", store=store, answers={question.id: True})).output == "x"
