"""Runs on a real server, with the worker in this process."""

import asyncio
import os
import random
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from kit import Counting, agent, calls_then_answers
from pydantic import BaseModel
from servers import Say, Server
from temporalio.service import RPCError, RPCStatusCode
from workspace.conftest import repo  # noqa: F401

from stretto import (
    Agent,
    Answer,
    Approval,
    Ask,
    Budget,
    Command,
    DefinitionError,
    Each,
    FlowTimeout,
    Message,
    Parallel,
    Race,
    Review,
    RunBusy,
    RunContext,
    Runs,
    Sequential,
    Usage,
    Workspace,
    Worktree,
    emit,
    flow,
    step,
    warn,
)
from stretto.definitions import load, load_team
from stretto.errors import (
    AnswerRefused,
    BadInput,
    DefinitionChanged,
    LimitExceeded,
    RunCancelled,
    RunError,
    RunNotFound,
    StepFailed,
    StoreError,
)
from stretto.integrations import CLIAgent, MCPServer
from stretto.integrations.temporal import Temporal, Worker, pacing, runtime
from stretto.models import OpenAIChat, Reply, ToolCall
from stretto.testing import FunctionModel
from stretto.workspace import TOOLS

pytestmark = pytest.mark.live


class Article(BaseModel):
    title: str


async def until(condition):
    while not condition():
        await asyncio.sleep(0.02)


def meeting(name, count, **options):
    """An agent whose model answers only when it has `count` requests at once."""
    everyone = asyncio.Barrier(count)

    async def respond(request):
        await everyone.wait()
        return Reply(Message("assistant", "met"), usage=Usage(10, 10))

    return Agent(name, model=FunctionModel(respond), **options)


async def histories(temporal, run_id):
    """Of every execution of a run, newest first."""
    client, found, execution = await temporal.client(), [], None
    while execution != "":
        found.append(await client.get_workflow_handle(run_id, run_id=execution).fetch_history())
        execution = found[-1].events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    return found


async def test_the_result_is_the_local_one_with_its_types_and_steps(temporal, serve):
    race = Race([agent("slow", seconds=60, output=Article), agent("quick", '{"title": "Hi"}', output=Article)])
    await serve(race)
    result = await temporal.run(race, "go")
    assert (result.output, result.winner) == (Article(title="Hi"), (await race.run("go")).winner)
    assert [each.status for each in result.steps] == ["cancelled", "completed"]
    assert race.children[0].model.active == 0


async def test_values_reach_an_unannotated_function_as_themselves(temporal, serve):
    writers = Parallel([agent("a", '{"title": "Hi"}', output=Article)])
    main = writers >> (lambda given: repr(given)) >> (lambda text: {"z": text, "a": "é\ud800"})
    await serve(main)
    assert [*(await temporal.run(main, "go")).output.items()] == [*(await main.run("go")).output.items()]


async def test_flows_made_inside_a_flow_from_known_parts_run(temporal, serve):
    writer = agent("writer", '{"title": "Hi"}')

    def shout(article: Article) -> str:
        return article.title.upper()

    @flow
    async def main(text):
        return await Sequential([writer.replace(output=Article), shout])(text)

    await serve(main)
    assert (await temporal.run(main, "go")).output == "HI"


class Shop:
    stock = 7

    @step
    def count(self, item: str) -> str:
        return f"{self.stock} {item}"


async def test_a_method_that_is_bound_during_the_run_finds_its_object(temporal, serve):
    shop = Shop()

    @flow
    async def main(item):
        return await shop.count(item)

    await serve(main)
    assert (await temporal.run(main, "kettles")).output == "7 kettles"


async def test_a_function_made_during_the_run_is_refused_by_name(temporal, serve):
    @flow
    async def main(text):
        return await step(lambda: text)()

    await serve(main)
    with pytest.raises(DefinitionError, match="<lambda> was made during the run"):
        await temporal.run(main, "go")


async def test_the_worker_gives_deps_and_the_default_model(temporal, serve):
    def look(text: str, context: RunContext) -> str:
        warn("looked")
        return f"{text} {context.deps} {context.path} {context.run_id}"

    main = Sequential([Agent("a"), look], name="main")
    await serve(main, deps="db", model=Counting("said"))
    result = await temporal.run(main, "go")
    assert (result.output, result.warnings) == (f"said db main/look {result.run_id}", ["main/look: looked"])


async def test_a_side_effect_inside_an_idempotent_step_is_refused_before_it_happens(temporal, serve):
    paid = []

    @step(idempotent=True)
    async def main(text: str) -> None:
        await step(lambda: paid.append(text))()

    await serve(main)
    with pytest.raises(DefinitionError, match="drop its idempotent=True"):
        await temporal.run(main, "go")
    assert not paid


async def test_a_failed_run_resumes_without_repeating_finished_calls(temporal, serve):
    writer, faults = agent("writer"), [KeyError("down")]

    def publish(text: str) -> str:
        if faults:
            raise faults.pop()
        return text

    await serve(main := writer >> publish)
    with pytest.raises(StepFailed) as failed:
        await temporal.run(main, "go")
    assert (failed.value.error_type, failed.value.result.best) == ("KeyError", "<go>")
    assert (await temporal.resume(main, failed.value.result.run_id)).output == "<go>"
    assert writer.model.calls == 1


async def test_answers_are_refused_as_they_are_locally(temporal, serve):
    await serve(main := Ask("How many?", output=int))
    paused = await temporal.run(main, "go")
    [question] = paused.pending
    with pytest.raises(AnswerRefused, match="is unknown"):
        await temporal.resume(main, paused.run_id, answers={"nope": 1})
    with pytest.raises(AnswerRefused, match="does not fit") as misfit:
        await temporal.resume(main, paused.run_id, answers={question.id: "many"})
    assert misfit.value.result.pending == paused.pending
    assert (await temporal.resume(main, paused.run_id, answers={question.id: Answer(value=3, by="me")})).output == 3
    with pytest.raises(AnswerRefused, match="already answered"):
        await temporal.resume(main, paused.run_id, answers={question.id: 4})


async def test_answers_sent_while_no_worker_is_alive_are_kept(temporal):
    main = Parallel([Approval("One?", name="one"), Approval("Two?", name="two")])
    async with Worker(temporal, [main]):
        paused = await temporal.run(main, "go")
    for question in paused.pending:
        await temporal.submit(main, run_id=paused.run_id, answers={question.id: True})
    assert Runs(await temporal.snapshot(paused.run_id)).info(paused.run_id).status == "paused"
    async with Worker(temporal, [main]):
        assert (await temporal.resume(main, paused.run_id)).ok


async def test_a_paused_run_goes_on_after_a_deploy_only_if_changes_are_allowed(temporal):
    writer = agent("writer")
    old, new = (Sequential([writer, Approval("Go?"), agent("last", answer, instructions=answer)]) for answer in "ab")
    async with Worker(temporal, [old]):
        paused = await temporal.run(old, "go")
    answers = {paused.pending[0].id: True}
    async with Worker(temporal, [new]):
        with pytest.raises(DefinitionChanged, match="the worker has another definition"):
            await temporal.resume(old, paused.run_id, answers=answers)
        with pytest.raises(DefinitionChanged, match="sequential/last"):
            await temporal.resume(new, paused.run_id, answers=answers)
        assert (await temporal.resume(new, paused.run_id, answers=answers, allow_changes=True)).output == "b"
    assert writer.model.calls == 1


async def test_a_run_that_a_deploy_breaks_ends_and_can_be_resumed(temporal):
    first, holding, release = agent("first"), asyncio.Event(), asyncio.Event()

    @step(idempotent=True)
    async def hold(text: str) -> str:
        holding.set()
        await release.wait()
        return text

    old, new = Sequential([first, hold]), Sequential([first, hold, agent("last")])
    async with Worker(temporal, [old], grace=0):
        handle = temporal.start(old, "go")
        await holding.wait()
    release.set()
    async with Worker(temporal, [new]):
        with pytest.raises(RunError, match="Resume the run"):
            await handle.result()
        assert (await temporal.resume(new, handle.run_id, allow_changes=True)).output == "<<go>>"
    assert first.model.calls == 1


async def test_a_terminated_workflow_is_listed_as_interrupted_and_resumes(temporal, serve):
    first, second = agent("first"), agent("second", seconds=60)
    await serve(main := first >> second)
    handle = temporal.start(main, "go")
    await until(lambda: second.model.active)
    await (await temporal.client()).get_workflow_handle(handle.run_id).terminate(reason="by an operator")
    with pytest.raises(RunError, match="terminated: by an operator"):
        await handle.result()
    for _ in range(2):
        assert (await temporal.snapshot(handle.run_id)).info(handle.run_id).status == "interrupted"
        await temporal.signal(handle.run_id, "news")  # which opens a workflow again
    second.model.seconds = 0
    assert (await temporal.resume(main, handle.run_id)).output == "<<go>>"
    assert first.model.calls == 1


async def test_a_run_in_progress_is_joined_but_not_changed_and_cancelling_ends_its_work(temporal, serve):
    await serve(main := agent(seconds=60))
    handle = temporal.start(main, "go")
    await until(lambda: main.model.active)
    with pytest.raises(RunBusy):
        await temporal.resume(main, handle.run_id, budget=Budget(calls=9))
    with pytest.raises(RunError, match="another input"):
        await temporal.run(main, "else", run_id=handle.run_id)
    joined = temporal.start(main, run_id=handle.run_id)
    await anext(aiter(joined))
    await handle.cancel()
    assert (main.model.active, main.model.calls) == (0, 1)
    assert (await temporal.snapshot(handle.run_id)).info(handle.run_id).status == "cancelled"
    for each in (handle, joined):
        with pytest.raises(RunCancelled):
            await each.result()


async def test_a_timeout_stops_the_activity(temporal, serve):
    await serve(main := agent(seconds=60, timeout=1.5))
    with pytest.raises(FlowTimeout) as late:
        await temporal.run(main, "go")
    assert (main.model.active, late.value.result.status) == (0, "failed")


async def test_events_tell_the_calls_and_what_they_used(temporal, serve):
    await serve(main := Sequential([agent("a"), Approval("Go?", name="ok")], name="main"))
    events = [event async for event in temporal.start(main, "go") if event.type != "warned"]
    told = [(event.type, event.path) for event in events]
    assert told[:3] == [("started", "main"), ("started", "main/a"), ("finished", "main/a")]
    assert (told[-1], events[2].usage.total_tokens) == (("asked", "main/ok"), 20)


async def test_a_caller_reads_on_when_the_server_disowns_its_page_token(temporal, serve, monkeypatch):
    service, disowned = (await temporal.client()).workflow_service, asyncio.Event()
    read = service.get_workflow_execution_history

    async def disowning(request, **options):
        if request.next_page_token and first.model.calls and not disowned.is_set():
            disowned.set()
            message = "Current and request branch tokens, or current and request versioned transitions, don't match."
            raise RPCError(message, RPCStatusCode.INVALID_ARGUMENT, b"")
        return await read(request, **options)

    async def hold(text: str) -> str:
        await disowned.wait()
        return text

    monkeypatch.setattr(service, "get_workflow_execution_history", disowning)
    await serve(main := (first := agent()) >> hold)
    events = [(event.type, event.path) async for event in temporal.start(main, "go")]
    assert len(events) == len(set(events)) == 6


async def test_max_concurrent_holds_in_each_run_and_runs_do_not_share_claims(temporal, serve, tmp_path):
    limited = agent(seconds=0.2, max_concurrent=2)
    both_runs = Each(meeting("pair", 4, max_concurrent=2))
    main = Workspace(both_runs >> Each(limited) >> meeting("writer", 2, tools=[TOOLS["edit"]]), tmp_path)
    await serve(main)
    results = await asyncio.gather(*(temporal.run(main, list("abcdef")) for _ in range(2)))
    assert all(result.ok for result in results)
    assert limited.model.peak <= 4


async def test_tools_of_a_workspace_a_command_line_agent_and_an_mcp_server_run(temporal, serve, tmp_path):
    (tmp_path / "note.txt").write_text("hello")
    server = MCPServer(
        [sys.executable, str(Path(__file__).parents[1] / "tool_server.py")],
        only=["add"],
        env={"PIDS": "pids"},
    )
    calls = ToolCall("read", {"path": "note.txt"}, "1"), ToolCall("add", {"a": 40, "b": 2}, "2")
    upper = CLIAgent([sys.executable, "-c", "print(input().upper() + open('note.txt').read())"])
    main = Workspace(agent(answer=calls_then_answers(*calls), tools=[TOOLS["read"], server]) >> upper, tmp_path)
    await serve(main)
    assert (await temporal.run(main, "go")).output == (await main.run("go")).output


async def test_worktrees_and_a_review_run_in_a_directory_that_the_workers_share(temporal, serve, repo):  # noqa: F811
    repo.commit({"colour.txt": "grey\n"})
    painters = [
        agent(name, calls_then_answers(ToolCall("write", {"path": name, "content": name}, "1")), tools=[TOOLS["write"]])
        for name in ("red", "blue")
    ]
    main, review = Worktree(painters, check=Command(["cat", "red", "blue"])), Review()
    await serve(main, review, model=Counting('{"findings": [], "reviewed": ["red", "blue"]}'))
    painted = await temporal.run(main, "Paint it.")
    assert (painted.verified, painted.warnings) == (True, [])
    assert (await temporal.run(review, f"main..{painted.branch}")).output.outcome == "CLEAN"


async def test_a_team_from_a_file_is_served_under_every_name(temporal, tmp_path):
    (file := tmp_path / "team.yaml").write_text(
        "inputs: {topic: str}\n"
        "agents: {writer: {instructions: {template: 'On {{ inputs.topic }}'}}}\n"
        "flows: {main: writer}"
    )
    async with Worker(temporal, load_team(file), model=Counting(lambda request: request.messages[0].text)):
        assert (await temporal.run(load(file), "tea")).output == "On tea"


async def test_an_agent_of_another_framework_is_billed_by_request(temporal, serve):
    from integrations.frameworks import pydantic_agent

    with Server("Hello") as server:
        await serve(main := pydantic_agent(server.url))
        result = await temporal.run(main, "go")
    assert (result.output, result.usage.calls, result.usage.estimated) == ("Hello", 1, False)


async def test_no_key_and_no_deps_are_in_the_history(temporal, serve):
    with Server(Say("Hello")) as server:
        model = OpenAIChat("m", base_url=server.url, api_key="secret-key")
        echo = Command(
            [sys.executable, "-c", "import os; print(len(os.environ['TOKEN']))"], env={"TOKEN": "secret-env"}
        )
        await serve(main := Agent("a", model=model, options={"user": "secret-option"}) >> echo, deps="secret-deps")
        result = await temporal.run(main, "go")
    [request] = server.requests
    assert (request.headers["Authorization"], request.json["user"]) == ("Bearer secret-key", "secret-option")
    assert result.output == str(len("secret-env"))
    [history] = await histories(temporal, result.run_id)
    raw = b"".join(event.SerializeToString() for event in history.events)
    kept = raw + repr((await temporal.snapshot(result.run_id)).records(result.run_id)).encode()
    assert b"Hello" in raw
    assert b"secret-" not in kept


async def test_a_reply_over_the_payload_limit_fails_once_and_is_billed(temporal, serve):
    await serve(main := agent(answer="x" * 3_000_000))
    with pytest.raises(LimitExceeded, match="the result has 3,000") as large:
        await temporal.run(main, "go")
    assert main.model.calls == large.value.result.usage.calls == 1


async def test_a_request_or_an_input_over_the_payload_limit_is_not_sent(temporal, serve):
    reader = agent()

    @flow
    async def main(text):
        return await reader(text * 900_000)

    await serve(main)
    with pytest.raises(LimitExceeded, match="the input has"):
        await temporal.run(main, "x" * 3_000_000)
    with pytest.raises(LimitExceeded, match="this request has") as large:
        await temporal.run(main, "€")
    assert reader.model.calls == large.value.result.usage.calls == 0


async def test_large_values_side_by_side_pass_in_several_messages(temporal, serve):
    main = Sequential([Each(lambda n: random.Random(n).randbytes(400_000).hex()), Approval("Go?"), Each(len)])
    await serve(main)
    result = await temporal.run(main, list(range(6)), on_question=lambda question: True)
    assert result.output == [800_000] * 6


async def test_a_long_history_goes_on_in_new_executions(temporal, serve, monkeypatch):
    monkeypatch.setattr(pacing, "MAX_EVENTS", 60)
    counted = agent()
    await serve(main := Parallel([Each(counted, max_concurrent=4), Approval("Go?")]))
    paused = await temporal.run(main, list(map(str, range(30))), budget=Budget(calls=30))
    result = await temporal.resume(main, paused.run_id, answers={paused.pending[0].id: True})
    assert result.usage.calls == counted.model.calls == 30
    assert len(await histories(temporal, result.run_id)) > 3


async def test_the_journal_stays_whole_when_a_replay_writes_other_text(temporal):
    counted, holding, release = agent(), asyncio.Event(), asyncio.Event()

    @step(idempotent=True)
    async def hold() -> None:
        holding.set()
        await release.wait()

    @flow
    async def main(text):
        note = os.urandom(400).hex()
        emit("note", text=note)
        await counted(text)
        await hold()
        emit("again", text=note)

    async with Worker(temporal, [main], grace=0):
        handle = temporal.start(main, "go")
        await anext(event async for event in handle if event.path.endswith("hold"))
        await holding.wait()
    release.set()
    async with Worker(temporal, [main]):
        first, second = [event.data["text"] async for event in handle if event.type == "emitted"]
    assert (len(first), len(second), first != second, counted.model.calls) == (800, 800, True, 1)


async def test_a_journal_too_large_to_carry_fails_the_run(temporal, serve, monkeypatch):
    monkeypatch.setattr(pacing, "MAX_EVENTS", 30)
    monkeypatch.setattr(pacing, "MAX_JOURNAL", 2500)
    await serve(main := Each(agent(), max_concurrent=1, min_success=1))
    with pytest.raises(LimitExceeded, match="Split the work"):
        await temporal.run(main, list(map(str, range(100))))


async def test_an_effect_that_loses_worker_after_worker_fails(temporal):
    main = agent(seconds=60)
    handle = temporal.start(main, "go")
    for number in range(1, runtime.MAX_LOSSES + 1):
        async with Worker(temporal, [main], grace=0):
            await until(lambda number=number: main.model.calls == number)
    async with Worker(temporal, [main]):
        with pytest.raises(runtime.WorkerLost) as lost:
            await handle.result()
    assert lost.value.result.usage.calls == main.model.calls == runtime.MAX_LOSSES


async def test_a_caller_whose_code_goes_another_way_still_gets_the_answer(temporal, serve):
    def build(prompt):
        writer = agent("writer", '{"title": "Hi"}', output=Article)

        @flow
        async def main(text) -> Article:
            return await writer(prompt)

        return main

    await serve(build("there"))
    result = await temporal.run(build("here"), "go")
    assert (result.output, result.usage.calls, result.steps[0].output) == (Article(title="Hi"), 1, {"title": "Hi"})
    assert "plain JSON" in result.warnings[0]


async def test_a_run_that_nobody_serves_says_so(temporal, serve):
    handle = temporal.start(main := agent(), "go")
    assert "no worker serves" in (await anext(aiter(handle))).text
    await serve(main)
    assert (await handle.result()).output == "<go>"


@dataclass
class Order:
    count: int


async def test_mistakes_are_refused_with_their_cause(temporal, serve):
    @step
    def ship(order: Order) -> int:
        return order.count

    twins = Sequential([lambda x: 1], name="twin"), Sequential([lambda x: 2], name="twin")
    await serve(ship, *twins)
    assert (await temporal.run(ship, Order(2))).output == 2
    await (await temporal.client()).start_workflow("Payroll", id=(foreign := temporal.task_queue), task_queue="other")
    for error, words, attempt in [
        (BadInput, "Pass a valid Order", lambda: temporal.run(ship, "two")),
        (RunError, "is a Payroll workflow", lambda: temporal.run(ship, Order(1), run_id=foreign)),
        (RunNotFound, "no run nope", lambda: temporal.resume(ship, "nope")),
        (DefinitionError, "These serve: ship, twin", lambda: temporal.run(agent(), "go")),
        (DefinitionError, "2 flows that look like", lambda: temporal.run(twins[1], "go")),
        (DefinitionError, "Give them to the Worker", lambda: temporal.run(ship, Order(1), deps="db")),
        (DefinitionError, "Drop store=", lambda: temporal.run(ship, Order(1), store="runs.db")),
        (DefinitionError, 'no option "bugdet"', lambda: temporal.run(ship, Order(1), bugdet=1)),
        (StoreError, "cannot connect", lambda: Temporal("no address").run(ship, Order(1))),
    ]:
        with pytest.raises(error, match=words):
            await attempt()
