"""Starting runs over HTTP, and continuing them."""

import asyncio
import threading
from dataclasses import replace

import pytest
from fastapi import FastAPI
from kit import agent
from serving import client_of, service, serving

import stretto.service
from stretto import (
    Agent,
    Approval,
    Ask,
    Budget,
    DefinitionError,
    Each,
    MemoryStore,
    Runs,
    Sequential,
    Signal,
    flow,
    sleep,
    step,
)
from stretto.errors import StoreError
from stretto.models import Price
from stretto.observe.results import result_json
from stretto.service import worker
from stretto.testing import FunctionModel


@flow
async def order(item: str) -> str:
    await Approval("Ship it?")(item)
    return f"{item} for {await Signal('payment', output=int)()}"


@pytest.fixture
def store():
    return MemoryStore()


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(worker, "LOOK_EVERY", 0.01)


async def test_a_run_is_answered_and_signalled_on_other_replicas(any_store):
    async with serving([order], store=any_store) as first:
        run_id = await first.start("order", "kettle")
        [question] = (await first.settled(run_id))["pending"]
    async with serving([order], store=any_store) as second:
        assert (await second.post(f"/runs/{run_id}/answers", json={question["id"]: True})).status_code == 202
        assert (await second.settled(run_id))["pending"] == []
        assert (await second.post(f"/runs/{run_id}/answers", json={question["id"]: False})).status_code == 409
        assert (await second.post(f"/runs/{run_id}/signals/payment", json=30)).status_code == 202
        assert (await second.settled(run_id))["output"] == "kettle for 30"


async def test_a_run_is_shown_as_the_command_shows_it(store):
    drafting = agent("writer") >> Approval("Publish?")
    async with serving({"draft": drafting}, store=store) as client:
        shown = await client.settled(await client.start("draft", "x"))
    expected = result_json(await drafting.run("x"), None)
    assert shown.keys() == expected.keys()
    for name in ("status", "output", "best", "verified", "usage", "warnings", "error"):
        assert shown[name] == expected[name]


async def test_a_run_is_stored_before_it_is_accepted(tmp_path):
    async with serving([agent(seconds=60)], store=tmp_path / "runs.db", grace=0) as client:
        run_id = await client.start("agent", "x")
        assert Runs(tmp_path / "runs.db").records(run_id)[0].input == {"input": "x"}


async def test_a_run_that_cannot_be_stored_is_not_accepted():
    class Full(MemoryStore):
        async def open(self, run_id, *, lean=False):
            log = await super().open(run_id)
            log.sync = log.close = self.fail
            return log

        async def fail(self):
            raise StoreError("/secret/runs.db is full")

    async with serving([agent()], store=Full()) as client:
        response = await client.post("/flows/agent/runs", json={"input": "x"})
    assert response.status_code == 503 and "secret" not in response.text


async def test_the_same_request_starts_one_run_and_another_is_refused(any_store):
    writer = agent(seconds=0.05)
    async with serving([writer], store=any_store) as first, serving([writer], store=any_store) as second:
        ids = await asyncio.gather(*(client.start("agent", "x", run_id="a") for client in (first, first, second)))
        await first.settled("a")
        assert {*ids, await second.start("agent", "x", run_id="a")} == {"a"}
        assert (await first.post("/flows/agent/runs", json={"input": "y", "run_id": "a"})).status_code == 409
    assert writer.model.calls == 1


async def test_a_cancelled_run_stays_cancelled(store):
    writer = agent(seconds=60)
    async with serving([writer], store=store) as first, serving([writer], store=store) as second:
        await first.start("agent", "x", run_id="a")
        assert (await second.post("/runs/a/cancel")).status_code == 202
        assert (await second.settled("a"))["status"] == "cancelled"
        await second.start("agent", "x", run_id="a")
        assert (await second.settled("a"))["status"] == "cancelled"


async def test_a_sleeping_run_holds_no_place_and_wakes(store, quick, monkeypatch):
    monkeypatch.setattr("stretto.journal.waiting.SHORTEST_SUSPENSION", 0)

    @flow
    async def nap(seconds: float) -> str:
        await sleep(seconds)
        return "awake"

    async with serving([nap], store=store, max_runs=1) as client:
        assert (await client.settled(await client.start("nap", 3600)))["status"] == "paused"
        assert (await client.settled(await client.start("nap", 0.1), statuses=["completed"]))["output"] == "awake"


async def test_looking_for_due_runs_never_disturbs_those_at_work(store, monkeypatch):
    monkeypatch.setattr(worker, "LOOK_EVERY", 0.001)
    done = []

    @step
    async def act(number: int) -> None:
        done.append(number)
        await asyncio.sleep(0)

    @flow
    async def many() -> None:
        for number in range(300):
            await act(number)

    async with serving([many], store=store) as client:
        run = await client.settled(await client.start("many"))
    assert (run["status"], done) == ("completed", list(range(300)))


async def test_a_signal_with_a_key_counts_once(store):
    @flow
    async def add() -> int:
        return await Signal("n")() + await Signal("n")()

    async with serving([add], store=store) as client:
        run_id = await client.start("add")
        for key, value in [("a", 1), ("a", 1), ("b", 10)]:
            await client.post(f"/runs/{run_id}/signals/n", json=value, headers={"Idempotency-Key": key})
        assert (await client.settled(run_id, statuses=["completed"]))["output"] == 11


async def test_an_answer_of_the_wrong_type_leaves_the_question_open(store):
    async with serving({"ask": Ask("How many?", output=int)}, store=store) as client:
        run_id = await client.start("ask")
        [question] = (await client.settled(run_id))["pending"]
        assert "does not fit" in (await client.post(f"/runs/{run_id}/answers", json={question["id"]: "x"})).text
        await client.post(f"/runs/{run_id}/answers", json={question["id"]: 3})
        assert (await client.settled(run_id))["output"] == 3


@pytest.mark.parametrize(
    ("path", "content", "status"),
    [
        ("order", b'\xef\xbb\xbf{"input": "x"}\r\n', 202),
        ("ordre", b"{}", 404),
        ("order", b"{", 422),
        ("order", b'{"inptu": "x"}', 422),
        ("order", b'{"input": [1]}', 422),
        ("order", b'{"input": "x", "run_id": "a/b"}', 422),
        ("order", b'{"input": ' + b"[" * 900, 422),
        ("order", b'{"input": "%s"}' % (b"x" * 1000), 413),
    ],
    ids=range(8),
)
async def test_only_a_good_request_leaves_a_run(store, path, content, status):
    async with serving([order], store=store, max_body_size=1000) as client:
        assert (await client.post(f"/flows/{path}/runs", content=content)).status_code == status
    assert len(store.runs()) == (status == 202)


async def test_runs_beyond_the_limit_are_refused(store):
    async with serving([agent(seconds=60)], store=store, max_runs=1, grace=0) as client:
        await client.start("agent", "x")
        response = await client.post("/flows/agent/runs", json={"input": "x"})
    assert (response.status_code, response.headers["retry-after"]) == (429, "1")


async def test_requests_do_not_queue_without_limit_for_a_slow_store(store):
    async with serving([order], store=store, max_runs=1) as client:
        responses = await asyncio.gather(*(client.get("/runs") for _ in range(60)))
        assert {response.status_code for response in responses} == {200, 429}
        assert (await client.get("/runs")).status_code == 200


async def test_a_run_has_a_budget_by_default(store):
    talker = Agent("talker", model=FunctionModel(lambda request: "more", price=Price(1, 1)))

    @flow
    async def endless() -> None:
        while True:
            await talker("go on")

    app = stretto.service.app([endless], store=store)
    async with app.lifespan(), client_of(app, app.token) as client:
        run = await client.settled(await client.start("endless"))
    assert (run["error"]["code"], run["usage"]["calls"]) == ("budget_exceeded", 50)


def two_steps(done, release):
    @step
    async def work(name: str) -> None:
        done.append(name)
        await release.wait()

    @flow
    async def both() -> str:
        try:
            await work("first")
            await work("second")
        except asyncio.CancelledError:
            await work("cleanup")
            raise
        return "done"

    return both


async def test_a_stop_lets_the_step_end_and_hands_the_run_over(store):
    done, release = [], asyncio.Event()
    both = two_steps(done, release)
    async with serving([both], store=store) as first:
        run_id = await first.start("both")
        asyncio.get_running_loop().call_later(0.02, release.set)
    assert done == ["first"]
    assert (await client_of(first._transport.app).get("/health")).status_code == 503
    async with serving([both], store=store) as second:
        assert (await second.settled(run_id))["output"] == "done"
    assert done == ["first", "second"]


async def test_a_step_that_outlasts_the_grace_is_asked_about(store):
    done = []
    both = two_steps(done, asyncio.Event())
    async with serving([both], store=store, grace=0.01) as first:
        run_id = await first.start("both")
    async with serving([both], store=store) as second:
        assert [question["kind"] for question in (await second.settled(run_id))["pending"]] == ["outcome_unknown"]
    assert done == ["first"]


async def test_mounted_without_a_lifespan_it_works_and_its_runs_outlive_the_loop(store):
    done, started = [], []

    async def first_process():
        mounted = service([two_steps(done, asyncio.Event())], store=store)
        outer = FastAPI()
        outer.mount("/api", mounted)
        client = client_of(outer, mounted.token, "http://service/api")
        assert (await client.get("/openapi.json")).json()["servers"] == [{"url": "/api"}]
        started.append(await client.start("both"))

    thread = threading.Thread(target=asyncio.run, args=[first_process()])
    thread.start()
    thread.join()
    app = service([two_steps(done, asyncio.Event())], store=store)
    run = await client_of(app, app.token).settled(started[0])
    assert ([question["kind"] for question in run["pending"]], done) == (["outcome_unknown"], ["first"])


@pytest.mark.parametrize(("allow_changes", "status"), [(False, "failed"), (True, "completed")])
async def test_a_waiting_run_whose_flow_has_changed_is_not_due_for_ever(store, allow_changes, status):
    async with serving({"f": Signal("go") >> agent("old")}, store=store) as before:
        run_id = await before.start("f")
        await before.settled(run_id)
    async with serving({"f": Signal("go") >> agent("new")}, store=store, allow_changes=allow_changes) as after:
        await after.post(f"/runs/{run_id}/signals/go", json="x")
        run = await after.settled(run_id)
    assert run["status"] == status
    assert allow_changes or run["error"]["code"] == "definition_changed"


async def test_a_run_that_ended_after_it_was_seen_to_be_due_is_left_alone(quick):
    class Stale(MemoryStore):
        looks = 0

        def due(self, served_as, now, limit):
            self.looks += 1
            return [replace(info, status="paused") for info in self.runs(status="failed")]

    store = Stale()
    broken = agent(answer=lambda request: 1 / 0)
    async with serving([broken], store=store) as client:
        await client.settled(await client.start("agent", "x"))
        enough = store.looks + 5
        while store.looks < enough:
            await asyncio.sleep(0.01)
    assert broken.model.calls == 1


async def test_runs_that_it_did_not_start_are_out_of_reach(store):
    await order.run("kettle", store=store, run_id="private")
    async with serving([order], store=store) as client:
        assert (await client.get("/runs/private")).status_code == 404
        assert "private" not in (await client.get("/runs/privat")).text + (await client.get("/runs")).text


@pytest.mark.parametrize("flows", [[], order, [order, order], {"a/b": order}], ids=range(4))
def test_flows_that_cannot_be_served_are_refused(flows):
    with pytest.raises(DefinitionError):
        service(flows, store=":memory:")


async def test_a_large_fan_out_is_answered_and_finished_on_another_replica(any_store):
    writer = agent()
    main = Sequential([Each(writer), Approval()], name="many")
    items = [f"item {number}" for number in range(300)]
    async with serving([main], store=any_store, budget=Budget(calls=400)) as first:
        run_id = await first.start("many", items)
        [question] = (await first.settled(run_id))["pending"]
    async with serving([main], store=any_store) as second:
        await second.post(f"/runs/{run_id}/answers", json={question["id"]: True})
        run = await second.settled(run_id)
    assert run["output"] == [f"<{item}>" for item in items]
    assert run["usage"]["calls"] == writer.model.calls == 300
