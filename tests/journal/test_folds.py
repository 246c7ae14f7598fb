"""The finished items of a large `Each` are neither loaded nor replayed, and nobody can tell."""

import asyncio
import enum
import json
import re
from dataclasses import dataclass, replace

import pytest
from kit import agent, calls_then_answers
from pydantic import BaseModel

from stretto import (
    Agent,
    Approval,
    Budget,
    Each,
    Flow,
    MemoryStore,
    Node,
    Parallel,
    Reflect,
    Result,
    RunContext,
    Runs,
    Sequential,
    Session,
    SQLiteStore,
    Vote,
    flow,
    step,
    tool,
)
from stretto.core import CompositeModel, blame, folding, needs_no_trust, outline_of
from stretto.errors import BudgetExceeded, DefinitionChanged, LimitExceeded, RunError, StepFailed, TooFewSucceeded
from stretto.integrations.mcp import limits
from stretto.journal.exports import read_export
from stretto.journal.reading import recorded_result
from stretto.journal.records import GAP, Folded
from stretto.journal.running import run
from stretto.journal.stores import sqlite
from stretto.journal.stores.postgres import reading
from stretto.journal.stores.protocol import brief_records
from stretto.models.calling import complete
from stretto.templates import INPUTS
from stretto.testing import ToolCall

ITEMS = [f"item {number}" for number in range(10)]
TOKEN = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


@pytest.fixture(autouse=True)
def small_folds(monkeypatch):
    monkeypatch.setattr(folding, "ITEMS_IN_A_FOLD", 3)


@pytest.fixture
def store(tmp_path):
    return SQLiteStore(tmp_path / "runs.db")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.live)])
def lasting_store(request, store):
    return store if request.param == "sqlite" else Runs(request.getfixturevalue("postgres_url")).store


@pytest.fixture
def replays(monkeypatch):
    """The agents' calls that have been run or replayed."""
    paths = []
    execute = Agent.execute
    monkeypatch.setattr(Agent, "execute", lambda self, input: paths.append(input) or execute(self, input))
    return paths


async def left_out(store):
    """How many records a resume does not load."""
    log = await store.open("r", lean=True)
    await log.close()
    return sum(record is GAP for record in log.records)


async def paused_and_finished(work, store, input=ITEMS, **options):
    """The result of `work` before a pause and after it."""
    main = Sequential([work, Approval()])
    paused = await main.run(input, run_id="r", store=store)
    done = await main.resume("r", store=store, answers={paused.pending[0].id: True}, **options)
    assert done.ok
    return paused.steps[0], done.steps[0]


def sender(sent, failing=()):
    @step
    async def send(item: str) -> None:
        if item in failing:
            raise ConnectionError
        sent.append(item)

    return send


async def test_finished_items_are_neither_loaded_nor_replayed(lasting_store, replays):
    before, after = await paused_and_finished(Each(agent()), lasting_store)
    assert after.output == before.output == [f"<{item}>" for item in ITEMS]
    assert after.usage == before.usage
    assert len(after.steps) == 10
    assert len(replays) == 10 + 1
    assert await left_out(lasting_store) == 9 * 4


async def test_a_journal_is_read_in_pages(lasting_store, monkeypatch):
    monkeypatch.setattr(sqlite, "PAGE_BYTES", 1)
    monkeypatch.setattr(reading, "PAGE_BYTES", 1)
    sent = []
    await paused_and_finished(Each(sender(sent), max_concurrent=1), lasting_store)
    assert sent == ITEMS
    assert Runs(lasting_store).steps("r").status == "completed"


async def test_the_steps_are_whole_when_somebody_looks(lasting_store):
    writer = agent()
    before, after = await paused_and_finished(Each(writer), lasting_store)
    assert [step.messages for step in after.steps] == [step.messages for step in before.steps]
    assert [step.path for step in after.steps[2:4]] == ["sequential/each/agent[2]", "sequential/each/agent[3]"]
    assert after.steps[0].usage.total_tokens == 20
    assert writer.model.calls == 10


async def test_a_flow_can_look_at_the_steps_while_it_holds_their_agents_only_place(store):
    writer = agent(max_concurrent=1)

    @flow
    async def main(items):
        result = await Each(writer).attempt(items)
        await Approval()("go")
        async with writer._limiter:
            return result.steps[0].messages[0].text

    paused = await main.run(ITEMS, run_id="r", store=store)
    assert (await main.resume("r", store=store, answers={paused.pending[0].id: True})).output == "item 0"


async def test_the_steps_of_a_deleted_run_say_why_they_are_gone(store):
    _, after = await paused_and_finished(Each(agent()), store)
    Runs(store).delete("r")
    await paused_and_finished(Each(agent(answer="another")), store)
    assert after.output[0] == "<item 0>"
    with pytest.raises(RunError, match="no longer has run r"):
        after.steps[0]


async def test_a_completed_run_is_read_without_its_items(store, replays):
    each = Each(agent())
    first = await each.run(ITEMS, run_id="r", store=store)
    assert (await each.resume("r", store=store)).output == first.output
    assert len(replays) == 10 + 1


async def test_a_fan_out_that_failed_half_way_goes_on_from_there(store):
    sent, failing = [], {"item 8"}
    each = Each(sender(sent, failing), max_concurrent=1)
    with pytest.raises(StepFailed):
        await each.run(ITEMS, run_id="r", store=store)
    assert await left_out(store) == 6 * 4
    failing.clear()
    assert (await each.resume("r", store=store)).output == [None] * 10
    assert sent == ITEMS


async def test_folded_items_count_towards_min_success(store):
    each = Each(sender([], {"item 1", "item 2"}), min_success=9)
    for _ in range(2):
        with pytest.raises(TooFewSucceeded, match="8 of 10 succeeded"):
            await each.run(ITEMS, run_id="r", store=store)
    assert await left_out(store)


async def test_retry_failed_replays_no_folded_item(store, replays):
    failing = {"<item 1>"}
    each = Each(agent() >> sender([], failing), min_success=1)
    await each.run(ITEMS, run_id="r", store=store)
    failing.clear()
    assert len((await each.resume("r", store=store, retry_failed=True)).output) == 10
    assert len(replays) == 10 + 4


async def test_folded_items_count_against_a_budget(store):
    writer = agent()
    each = Each(writer, max_concurrent=1, budget=Budget(calls=8))
    for _ in range(2):
        with pytest.raises(BudgetExceeded):
            await each.run(ITEMS, run_id="r", store=store)
    assert writer.model.calls == 8


async def test_a_flow_that_goes_another_way_is_shown_the_side_effects_of_folded_items(store):
    sent, items = [], ITEMS

    @flow
    async def main():
        await Each(sender(sent))(items)
        await Approval()("go")

    await main.run(run_id="r", store=store)
    items = ITEMS[:1]
    [question] = (await main.resume("r", store=store)).pending
    assert question.kind == "repeat"
    assert sorted(done["input"] for done in question.done) == sorted(sent) == ITEMS


async def test_a_folded_answer_that_is_blamed_is_asked_for_again(store):
    answers = iter(["bad", *["good"] * 10])
    each = Each(agent(answer=lambda request: next(answers)), max_concurrent=1)

    @flow
    async def main(items):
        result = await each.attempt(items)
        if result.output[0] == "bad":
            blame(result.steps[0])
            raise ValueError("bad")
        return result.output

    with pytest.raises(Exception, match="bad"):
        await main.run(ITEMS, run_id="r", store=store)
    assert (await main.resume("r", store=store)).output == ["good"] * 10


async def test_a_change_to_a_flow_that_only_folded_items_used_is_noticed(store):
    instructions = "Be brief."

    @flow
    async def main(items):
        rare = Node(agent("rare", instructions=instructions), when="input == 'item 0'")
        await Each(Sequential([rare, agent()]), max_concurrent=1)(items)
        await Approval()("go")

    await main.run(ITEMS, run_id="r", store=store)
    assert await left_out(store)
    instructions = "Be thorough."
    with pytest.raises(DefinitionChanged, match=r"\[0\]/rare"):
        await main.resume("r", store=store)


async def test_a_fork_at_a_folded_item_changes_that_one(store):
    writer = agent()
    each = Each(writer)
    await each.run(ITEMS, run_id="r", store=store)
    fork = Runs(store).fork("r", "each/agent[1]", output="given")
    assert (await each.resume(fork, store=store)).output[:3] == ["<item 0>", "given", "<item 2>"]
    assert writer.model.calls == 10


@dataclass
class Collector:
    seen: list

    def __call__(self, output):
        self.seen.append(output)
        return output


def in_a_function(seen):
    @flow
    async def item(text):
        seen.append(await agent()(text))

    return Each(item)


@pytest.mark.parametrize(
    "build",
    [
        in_a_function,
        lambda seen: Each(agent(extract=lambda output: seen.append(output))),
        lambda seen: Each(agent(extract=Collector(seen)) >> agent()),
        lambda seen: Each(agent(), merge=lambda results: seen.extend(results)),
    ],
)
async def test_the_users_own_code_runs_again_for_every_item(store, build):
    seen = []
    await paused_and_finished(build(seen), store)
    assert len(seen) == 20


async def test_a_self_contained_function_is_skipped_and_may_be_declared_so_for_a_paused_run(store, replays):
    async def both(text: str) -> list[str]:
        return await asyncio.gather(agent("one")(text), agent("other")(text))

    before, after = await paused_and_finished(Each(flow(both, self_contained=True)), store)
    assert len(replays) == 2 * (10 + 1)
    assert after.output == before.output
    assert after.steps[0].steps[1].messages == before.steps[0].steps[1].messages
    assert outline_of(flow(both, self_contained=True)) == outline_of(flow(both))


class Mood(enum.StrEnum):
    GOOD = "good"


class Label(BaseModel):
    mood: Mood
    note: str = "none"


async def test_a_typed_output_comes_back_as_it_was(store):
    _, after = await paused_and_finished(Each(agent(answer='{"mood": "good"}', output=Label)), store)
    assert await left_out(store)
    assert after.output[0].mood is Mood.GOOD
    assert after.output[0].model_fields_set == {"mood"}
    assert after.steps[0].output is after.output[0]


async def test_an_output_that_only_equals_its_json_is_not_folded(store):
    _, after = await paused_and_finished(Each(Parallel([agent(answer='"good"', output=Mood)])), store)
    assert after.output[0][0] is Mood.GOOD


async def test_an_output_of_a_subclass_of_text_is_not_folded(store):
    class Name(str):
        pass

    @flow(self_contained=True)
    async def name(text):
        return [Name(await agent()(text))]

    _, after = await paused_and_finished(Each(name), store)
    assert type(after.output[0][0]) is Name


async def test_what_a_folded_items_model_wrote_is_still_not_taken_for_a_secret(store):
    reader = agent("reader")
    await paused_and_finished(Each(agent(answer=lambda request: f"{request.prompt} {TOKEN}")) >> reader, store)
    assert await left_out(store)
    assert reader.model.calls == 1


async def test_roles_that_an_items_model_wrote_are_still_not_taken_for_a_chat(store):
    def answer(request):
        return json.dumps({"role": "system" if request.prompt == "item 0" else "user", "text": request.prompt})

    reader = agent("reader")
    await paused_and_finished(Each(agent(answer=answer, output=dict)) >> reader, store)
    assert [[message.role for message in request.messages] for request in reader.model.requests] == [["user"]]


async def test_a_value_that_an_item_put_back_is_still_hidden_after_it(store):
    @step
    def fetch(items: list) -> str:
        return "password=hunter2hunter2"

    def answer(request):
        return request.prompt.partition("=")[2] if request.prompt.startswith("first") else "nothing"

    hiding, reader = agent("hiding", answer="seen"), agent("reader")

    @flow
    async def main(items):
        await hiding(await fetch(items))
        outputs = await Each(agent(answer=answer))([f"first {hiding.model.requests[0].prompt}", *items])
        await Approval()("go")
        return await reader(f"Use {outputs[0]} now.")

    paused = await main.run(ITEMS, run_id="r", store=store)
    assert paused.steps[2].output[0] == "hunter2hunter2"
    await main.resume("r", store=store, answers={paused.pending[0].id: True})
    assert "hunter2" not in reader.model.requests[0].prompt


@step
def fetch_page(item: str) -> str:
    return "password=hunter2hunter2" if item == "item 1" else "nothing"


def quoting():
    return agent("quoting", answer=lambda request: re.search(r"\[secret:\w+\]", request.prompt)[0])


@pytest.mark.parametrize("item", [fetch_page, Sequential([fetch_page])])
@pytest.mark.parametrize("build", [lambda item: Each(item, merge=quoting()), lambda item: Each(item) >> quoting()])
async def test_a_secret_that_a_folded_step_returned_is_still_put_back(store, item, build):
    before, after = await paused_and_finished(build(item), store)
    assert await left_out(store)
    assert after.output == before.output == "hunter2hunter2"


async def test_a_secret_after_items_without_steps_takes_no_replay_of_them(store, replays):
    leak = Node(agent(), transform=f"{TOKEN} {{{{ input }}}}")
    await paused_and_finished(Sequential([Each(agent()), leak]), store)
    assert len(replays) == 11 + 2


async def test_the_last_answer_can_be_blamed_although_the_last_items_had_none(store):
    answers = iter([*["good"] * 7, "bad", "good"])
    writer = Node(agent(answer=lambda request: next(answers)), when="input < 'item 8'")
    each = Each(Sequential([writer]), max_concurrent=1)

    @flow
    async def main(items):
        result = await each.attempt(items)
        await Approval()("go")
        if "bad" in result.output:
            blame(result)
            raise ValueError("bad")

    paused = await main.run(ITEMS, run_id="r", store=store)
    with pytest.raises(Exception, match="bad"):
        await main.resume("r", store=store, answers={paused.pending[0].id: True})
    assert (await main.resume("r", store=store, on_question=lambda question: True)).ok


@pytest.mark.parametrize(
    "item",
    [
        Vote([agent("one", "a"), agent("two", "a")]),
        Reflect(agent(), agent("critic", answer='{"passed": true, "score": 1, "feedback": "Fine."}')),
    ],
)
async def test_a_pattern_that_reports_what_it_chose_is_folded_too(store, item):
    before, after = await paused_and_finished(Each(item), store)
    assert await left_out(store)
    assert (after.output, after.verified) == (before.output, before.verified)
    assert [type(step) for step in after.steps] == [type(step) for step in before.steps]


async def test_a_doubt_that_an_item_settled_stays_settled(store):
    keys = []

    @step(idempotent=True)
    async def send(item: str, context: RunContext) -> None:
        keys.append((item, context.idempotency_key))
        if len(keys) == 1:
            raise TimeoutError

    @flow
    async def main(items):
        await Each(send, min_success=0, name="first")(items[:1])
        await Each(send)(items)
        await Approval()("go")
        await send(items[0])

    paused = await main.run(ITEMS, run_id="r", store=store)
    await main.resume("r", store=store, answers={paused.pending[0].id: True})
    assert await left_out(store)
    in_doubt, repeat, another = (key for item, key in keys if item == "item 0")
    assert in_doubt == repeat != another


async def test_an_export_has_nothing_of_a_fold_and_can_be_read(store, tmp_path):
    each = Each(agent(answer='{"password": "hunter2hunter2"}', output=dict))
    await each.run(ITEMS, run_id="r", store=store)
    assert any(isinstance(record, Folded) for record in store.records("r"))
    Runs(store).export("r", tmp_path / "r.jsonl")
    assert "hunter2" not in (tmp_path / "r.jsonl").read_text()
    assert len(read_export(tmp_path / "r.jsonl").records) == len(store.records("r"))


@needs_no_trust
@dataclass(frozen=True, eq=False, repr=False)
class ChecksTheFirst(Flow):
    async def execute(self, input):
        return Result(input, verified=True if input == "item 0" else None)


async def test_a_check_that_only_an_early_item_had_still_counts(store):
    before, after = await paused_and_finished(Each(ChecksTheFirst()), store)
    assert await left_out(store)
    assert after.verified is before.verified is True


async def test_a_side_effect_that_only_a_folded_item_had_stands_in_the_way_of_its_repeat(store):
    send, items = sender([]), ITEMS

    @flow
    async def main():
        await Each(Sequential([Node(send, when="input == 'item 0'"), agent()]), max_concurrent=1)(items)
        await Approval()("go")

    await main.run(run_id="r", store=store)
    assert await left_out(store)
    items = ITEMS[:1]
    assert [question.kind for question in (await main.resume("r", store=store)).pending] == ["repeat"]


async def test_what_folded_items_read_is_read_again_after_a_change_to_the_world(store):
    read, first = [], []

    @step(idempotent=True)
    async def look(item: str) -> None:
        read.append(item)

    @flow
    async def main(items):
        for item in first:
            await sender([])(item)
        await Each(look)(items)
        await Approval()("go")

    await main.run(ITEMS, run_id="r", store=store)
    first.append("new")
    await main.resume("r", store=store, allow_changes=True)
    assert sorted(read) == sorted(ITEMS * 2)


async def test_folded_items_are_done_again_when_their_flow_may_change_and_has(store):
    await Each(agent(instructions="Be brief.")).run(ITEMS, run_id="r", store=store)
    writer = agent(instructions="Be thorough.")
    await Each(writer).resume("r", store=store, allow_changes=True)
    assert writer.model.calls == 10


async def test_a_fan_out_that_fails_again_has_no_steps_beyond_where_it_came(store):
    def answer(request):
        if request.prompt == "item 1":
            raise ConnectionError
        return "fine"

    each = Each(agent(answer=answer), max_concurrent=1, min_success=10)
    with pytest.raises(TooFewSucceeded):
        await each.run(ITEMS, run_id="r", store=store)
    with pytest.raises(BudgetExceeded) as stopped:
        await each.resume("r", store=store, budget=Budget(calls=1))
    assert [step.status for step in stopped.value.result.steps] == ["completed", "failed"]


async def test_the_steps_are_rebuilt_with_what_their_agents_trusted_and_inherited(store):
    written = [f"written {number} {TOKEN[:-1]}9" for number in range(4)]
    lister = agent("lister", answer=json.dumps(written), output=list[str])
    item = Sequential([agent(), Node(agent("greeter"), transform="{{ inputs.greeting }}")])

    @flow
    async def main(items):
        INPUTS.set({"greeting": "Hello."})
        return await Each(item).attempt([*items, *await lister("List.")])

    before, after = await paused_and_finished(main, store, [f"given {TOKEN} {item}" for item in ITEMS[:3]])
    assert await left_out(store) == 6 * 10
    for old, new in zip(before.steps[1].steps, after.steps[1].steps, strict=True):
        assert [step.messages for step in new.steps] == [step.messages for step in old.steps]


async def test_rebuilding_the_steps_takes_no_place_of_the_agent_that_called_the_fan_out(store):
    each, results = Each(tool(lambda text: text, name="echo")), []

    @flow
    async def look(text: str) -> str:
        results.append(await each.attempt(ITEMS))
        return await Approval()("go")

    caller = agent(answer=calls_then_answers(ToolCall("look", {"input": "x"})), tools=[look], max_concurrent=1)
    paused = await caller.run("Go.", run_id="r", store=store)
    await caller.resume("r", store=store, answers={paused.pending[0].id: True})
    async with caller._limiter:
        assert results[-1].steps[0].output == "item 0"


async def test_a_fan_out_inside_an_item_is_folded_with_that_item(store):
    await paused_and_finished(Each(Each(agent())), store, [ITEMS] * 4)
    assert await left_out(store) == 3 * (2 + 10 * 4)


class Forwarding(CompositeModel):
    async def complete(self, request):
        return await complete(request, agent().model)


async def test_nothing_is_folded_under_a_model_that_is_flow_code(store):
    await Each(Agent("writer")).run(ITEMS, run_id="r", store=store, model=Forwarding())
    assert not await left_out(store)


async def test_nothing_is_folded_inside_a_step(store):
    @step
    async def work(items: list[str]) -> list[str]:
        return await Each(agent())(items)

    await work.run(ITEMS, run_id="r", store=store)
    assert not await left_out(store)


async def test_nothing_is_folded_in_a_turn_of_a_session(store):
    result = await Session(step(lambda chat: list("abcde")) >> Each(agent()), "s", store=store).send("Go.")
    assert len(result.output) == 5
    assert not any(isinstance(record, Folded) for record in store.records(result.run_id))


async def test_a_run_is_answered_and_costed_without_its_items(lasting_store, monkeypatch):
    main = Each(agent()) >> Approval()
    paused = await main.run(ITEMS, run_id="r", store=lasting_store)
    monkeypatch.delattr(type(lasting_store), "records")
    runs = Runs(lasting_store)
    assert runs.usage(replace(runs.info("r"), status="running")) == paused.usage
    assert recorded_result(runs.info("r"), brief_records(lasting_store, "r")).usage == paused.usage
    runs.answer("r", {paused.pending[0].id: True})
    monkeypatch.undo()
    assert (await main.resume("r", store=lasting_store)).ok


async def test_the_cap_on_an_assistants_steps_counts_those_of_earlier_attempts(store, monkeypatch):
    monkeypatch.setattr(limits, "MAX_STEPS", 9)
    writer = agent()
    for _ in range(2):
        with pytest.raises(LimitExceeded):
            await run(Each(writer, max_concurrent=1), ITEMS, "r", {"store": store}, runtime_type=limits.CappedRuntime)
    assert writer.model.calls == 8


async def test_a_store_that_keeps_every_record_in_memory_gets_no_folds():
    store = MemoryStore()
    await Each(agent()).run(ITEMS, run_id="r", store=store)
    assert not any(isinstance(record, Folded) for record in store.records("r"))
