import asyncio

import pytest
from kit import Counting, agent, cut_off

from stretto import (
    Agent,
    Budget,
    BudgetExceeded,
    DefinitionError,
    Each,
    MemoryStore,
    Message,
    Parallel,
    Sequential,
    Usage,
    flow,
    step,
)
from stretto.core.budget import Ledger
from stretto.models import Price, Reply

pytestmark = pytest.mark.looptime


@pytest.fixture
def run():
    return {"run_id": "r", "store": MemoryStore()}


async def test_twenty_nested_calls_under_a_budget_for_five_make_five_also_after_resume(run):
    worker = agent(seconds=1)
    nested = Parallel([Parallel([worker] * 5, min_success=0)] * 4, min_success=0)
    for options in ({"budget": Budget(calls=5)}, {}):
        with pytest.raises(BudgetExceeded):
            await nested.run("x", **run, **options)
        assert worker.model.calls == 5
    assert (await nested.resume(**run, budget=Budget(calls=20))).usage.calls == worker.model.calls == 20


async def test_a_request_waits_for_others_to_settle_before_it_shrinks():
    worker = agent(seconds=1, max_tokens=100)
    await Parallel([worker] * 4).run("x", budget=Budget(output_tokens=250))
    assert (worker.model.peak, [r.max_tokens for r in worker.model.requests]) == (2, [100] * 4)


async def test_with_nothing_in_flight_the_output_limit_shrinks_to_what_is_left():
    worker = agent(max_tokens=100)
    await Sequential([worker] * 2).run("x", budget=Budget(output_tokens=50))
    assert [request.max_tokens for request in worker.model.requests] == [50, 40]


async def test_a_reply_cut_off_by_the_budget_is_bought_whole_after_a_top_up(run):
    def answer(request):
        return Reply(Message("assistant", "text"), "length" if request.max_tokens < 100 else "stop", Usage(1, 50))

    writer = agent(answer=answer, max_tokens=100)
    with pytest.raises(BudgetExceeded):
        await writer.run("x", budget=Budget(output_tokens=50), **run)
    assert (await writer.resume(**run, budget=Budget(output_tokens=500))).usage.output_tokens == 100


async def test_catching_the_error_inside_the_budget_changes_nothing():
    @flow
    async def stubborn(input):
        return [
            str(outcome) for outcome in await asyncio.gather(agent()(input), agent()(input), return_exceptions=True)
        ]

    with pytest.raises(BudgetExceeded):
        await stubborn.run("x", budget=Budget(calls=1))


async def test_a_subtrees_own_budget_can_be_absorbed_from_outside(run):
    capped = Sequential([agent(), agent()], budget=Budget(calls=1))
    tolerant = Parallel([capped, agent("b")], min_success=1)
    for result in (await tolerant.run("x", **run), await tolerant.resume(**run)):
        assert (result.output, type(result.steps[0].error), result.usage.calls) == (["<x>"], BudgetExceeded, 2)


async def test_dollars_are_counted_and_capped():
    priced = Agent("a", model=Counting(price=Price(input=1000, output=1000)), max_tokens=20)
    with pytest.raises(BudgetExceeded) as raised:
        await Each(priced).run(["x"] * 10, budget=Budget(usd=0.09))
    assert raised.value.result.usage.usd == pytest.approx(0.08)


async def test_a_money_cap_on_an_unpriced_model_is_an_error_before_the_call():
    unpriced = agent()
    with pytest.raises(DefinitionError, match="no known price"):
        await unpriced.run("x", budget=Budget(usd=1))
    assert (unpriced.model.calls, (await unpriced.run("x")).usage.usd) == (0, None)


async def test_an_overshoot_is_reported():
    greedy = agent(answer=lambda request: Reply(Message("assistant", "ok"), usage=Usage(500, 1)))
    assert "501 of tokens=100" in (await greedy.run("x", budget=Budget(tokens=100))).warnings[0]


async def test_a_request_that_was_cut_off_is_charged_by_estimate_across_the_restart(run):
    slow = agent(seconds=9)
    await cut_off(slow.run("x" * 400, **run))
    usage = (await slow.resume(**run)).usage
    assert (usage.calls, usage.estimated, usage.input_tokens > 100) == (2, True, True)


async def test_a_run_inside_a_step_spends_from_the_same_budget():
    @step
    async def sneaky(input):
        return [(await agent().run(input)).output for _ in range(3)]

    with pytest.raises(BudgetExceeded):
        await sneaky.run("x", budget=Budget(calls=2))


async def test_runs_can_share_one_budget():
    shared, worker = Ledger(Budget(calls=3)), agent(seconds=1)
    await asyncio.gather(*(worker.run("x", budget=shared) for _ in range(8)), return_exceptions=True)
    assert worker.model.calls == 3
