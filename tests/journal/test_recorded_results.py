"""A run whose code would now go another way is read from its records alone."""

import pytest
from kit import agent

from stretto import Approval, MemoryStore, Result, flow, step, warn
from stretto.errors import StepFailed
from stretto.journal.read_only import ReadOnlyLog
from stretto.journal.reading import read_result, without_final_void


@step
async def broken(text: str) -> None:
    raise ConnectionError


async def read(main, store):
    """The result, and whether the flow's code came to it again."""
    records = without_final_void(store.records("r"))
    return await read_result(main, ..., ReadOnlyLog(store.info("r"), records), {}, lambda: records)


async def test_a_completed_run_keeps_its_steps_errors_and_warnings():
    prompts = ["first", "second"]

    @flow
    async def main():
        output = await agent()(prompts.pop(0))
        await broken.attempt("x")
        warn("went on without it")
        return Result(output, verified=False)

    store = MemoryStore()
    first = await main.run(run_id="r", store=store)
    again = await main.resume("r", store=store)
    assert (again.output, again.verified, again.warnings, again.run_id) == ("<first>", False, first.warnings, "r")
    assert store.info("r").verified is False
    shown = [(each.name, each.path, each.status, each.run_id, type(each.error)) for each in again.steps]
    assert shown == [
        ("agent", "main/agent", "completed", "r", type(None)),
        ("broken", "main/broken", "failed", "r", StepFailed),
    ]


@pytest.mark.parametrize("strays", [False, True])
async def test_a_failed_run_gives_its_own_error(strays):
    prompts = ["first", "second" if strays else "first"]

    @flow
    async def main():
        await broken(prompts.pop(0))

    store = MemoryStore()
    with pytest.raises(StepFailed):
        await main.run(run_id="r", store=store)
    result, replayed = await read(main, store)
    assert (result.status, type(result.error), replayed) == ("failed", StepFailed, not strays)


@pytest.mark.parametrize("strays", [False, True])
async def test_a_paused_run_gives_its_own_questions(strays):
    values = ["first", "second" if strays else "first"]

    @flow
    async def main():
        await Approval()(values.pop(0))

    store = MemoryStore()
    paused = await main.run(run_id="r", store=store)
    result, replayed = await read(main, store)
    assert (list(result.pending), replayed) == (list(paused.pending), not strays)
