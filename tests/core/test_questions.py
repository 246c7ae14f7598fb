import asyncio
import time

import pytest
from kit import agent, calls_then_answers, no_task_is_left
from pydantic import BaseModel

from stretto import (
    Answer,
    Approval,
    Ask,
    Dag,
    DefinitionError,
    Each,
    MemoryStore,
    Parallel,
    Runs,
    Sequential,
    flow,
    step,
    tool,
)
from stretto.errors import AnswerRefused, Expired, Rejected
from stretto.journal.runtime import JournalRuntime
from stretto.models import ToolCall

pytestmark = pytest.mark.looptime


class Refund(BaseModel):
    amount: int


@pytest.fixture
def run():
    return {"run_id": "r", "store": MemoryStore()}


async def answer(flow, paused, given, run):
    return await flow.resume(**run, answers={paused.pending[0].id: given})


async def test_a_branch_beside_a_question_finishes_and_the_next_step_has_not_started(run):
    after, beside = agent("after"), agent("beside", seconds=30)
    result = await Parallel([Approval("Go?") >> after, beside]).run("x", **run)
    assert [s.status for s in result.steps] == ["paused", "completed"]
    assert (result.status, after.model.calls, no_task_is_left()) == ("paused", 0, True)


async def test_a_pause_cannot_be_caught(run):
    @flow
    async def careless(input):
        try:
            return await asyncio.gather(Approval()(input), return_exceptions=True)
        except Exception:
            return "caught"

    assert (await careless.run("x", **run)).status == "paused"


async def test_two_questions_in_turn_cost_one_model_call_and_one_tool_call(run):
    asker, fetched = agent(), []

    @step
    async def fetch(input):
        fetched.append(input)

    @flow
    async def main(input):
        await fetch(await asker(input))
        return [await Ask("Name?")(), await Ask("Age?", output=int)()]

    second = await answer(main, await main.run("x", **run), "Ada", run)
    assert ((await answer(main, second, "36", run)).output, asker.model.calls, len(fetched)) == (["Ada", 36], 1, 1)


def refunder(paid, *amounts, **options):
    @tool(**{"needs_approval": True} | options)
    async def refund(amount: int) -> str:
        paid.append(amount)
        return f"paid {amount}"

    return agent(answer=calls_then_answers(*(ToolCall("refund", {"amount": a}) for a in amounts)), tools=[refund])


async def test_of_three_tools_one_approved_and_one_rejected_only_the_third_is_pending(run):
    paid = []
    clerk = refunder(paid, 1, 2, 3)
    one, two, three = (await clerk.run("x", **run)).pending
    assert (one.kind, one.tool, one.value) == ("tool", "refund", {"amount": 1})
    result = await clerk.resume(**run, answers={one.id: True, two.id: Answer(False, reason="too late")})
    assert (paid, result.pending) == ([1], (three,))
    final = await answer(clerk, result, Answer(value={"amount": 30}), run)
    assert final.output == "paid 1 | Error: calling refund was rejected: too late | paid 30"


@pytest.mark.parametrize("test", [lambda amount: amount > 100, lambda arguments: arguments["amount"] > 100])
async def test_approval_can_depend_on_the_arguments(test):
    paid = []
    result = await refunder(paid, 5, 500, needs_approval=test).run("x")
    assert (paid, [question.value for question in result.pending]) == ([5], [{"amount": 500}])


async def test_a_rejection_says_who_and_why_and_stands_on_resume(run):
    paused = await Approval().run("x", **run)
    for options in ({"answers": {paused.pending[0].id: Answer(False, by="ops", reason="frozen")}}, {}):
        with pytest.raises(Rejected) as raised:
            await Approval().resume(**run, **options)
        assert (raised.value.by, raised.value.reason) == ("ops", "frozen")
    assert Runs(run["store"]).steps("r").effects[0].output["by"] == "ops"


async def test_an_edit_has_the_type_of_what_was_shown(run):
    chain = agent(answer='{"amount": 1}', output=Refund) >> Approval()
    paused = await chain.run("x", **run)
    with pytest.raises(AnswerRefused, match="amount"):
        await answer(chain, paused, Answer(value={"amount": "lots"}), run)
    assert (await answer(chain, paused, Answer(value={"amount": 2}), run)).output == Refund(amount=2)


@pytest.mark.parametrize("given", ["no", "yes", 1, None, {}, {"approved": "false"}])
async def test_nothing_but_a_plain_yes_approves(run, given):
    with pytest.raises(AnswerRefused):
        await answer(Approval(), await Approval().run("x", **run), given, run)
    assert run["store"].info("r").status == "paused"


async def test_unknown_and_used_answers_are_refused(run):
    twice = Approval("One?") >> Approval("Two?")
    first = await twice.run("x", **run)
    with pytest.raises(AnswerRefused, match="unknown"):
        await twice.resume(**run, answers={"nonsense": True})
    await answer(twice, first, True, run)
    with pytest.raises(AnswerRefused, match="already"):
        await answer(twice, first, True, run)


async def test_an_answer_to_what_is_no_longer_shown_is_refused(run):
    paused = await Sequential([agent(answer="old"), Approval()]).run("x", **run)
    changed = Sequential([agent(answer="new", instructions="new"), Approval()])
    with pytest.raises(AnswerRefused, match="stale") as raised:
        await changed.resume(**run, allow_changes=True, answers={paused.pending[0].id: True})
    assert raised.value.result.pending[0].value == "new"


async def test_a_late_answer_is_refused_and_the_question_expires(run, monkeypatch):
    brief = Approval(expires_in=60)
    paused = await brief.run("x", **run)
    monkeypatch.setattr(JournalRuntime, "now", staticmethod(lambda: time.time() + 61))
    with pytest.raises(AnswerRefused, match="expired"):
        await answer(brief, paused, True, run)
    with pytest.raises(Expired):
        await brief.resume(**run)


async def slow_yes(question):
    await asyncio.sleep(600)
    return True


async def test_a_handler_answers_inline_and_its_time_counts_against_no_timeout():
    paid = []
    await refunder(paid, 1).replace(timeout=5).run("x", on_question=slow_yes)
    assert paid == [1]


async def test_a_question_expires_while_the_handler_waits():
    with pytest.raises(Expired):
        await Approval(expires_in=60).run("x", on_question=slow_yes)


async def test_a_question_inside_a_step_cannot_pause():
    @step
    async def hidden(input):
        return await Approval()(input)

    with pytest.raises(DefinitionError, match="cannot pause"):
        await hidden.run("x")


@pytest.mark.parametrize("fan_out", ["each", "dag"])
async def test_waiting_questions_do_not_keep_other_branches_from_starting(run, fan_out):
    worker = agent(seconds=1)
    checked = worker >> Approval() >> worker
    dag = Dag({str(n): checked for n in range(9)}, max_concurrent=2)
    flow = Each(checked, max_concurrent=2) if fan_out == "each" else dag
    paused = await flow.run(list(range(9)), **run)
    assert len(paused.pending) == 9
    result = await flow.resume(**run, answers={question.id: True for question in paused.pending})
    assert (len(result.output), worker.model.calls, worker.model.peak) == (9, 18, 2)


async def test_a_tool_that_timed_out_is_not_called_again_unasked():
    paid = []

    @tool(timeout=1)
    async def pay() -> None:
        paid.append(1)
        await asyncio.sleep(9)

    result = await agent(answer=lambda request: ToolCall("pay"), tools=[pay]).run("x")
    assert (paid, result.pending[0].tool) == ([1], "pay")
