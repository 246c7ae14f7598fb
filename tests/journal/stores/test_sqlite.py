import asyncio
import gc
import os
import sqlite3
import subprocess
import sys
import weakref
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st
from kit import agent

from stretto import Agent, Approval, Node, Parallel, RunBusy, Runs, Sequential, emit, step
from stretto.errors import Blocked, RunNotFound, StoreError
from stretto.journal.stores.database import Database
from stretto.journal.stores.packing import Packer
from stretto.models import ToolCall
from stretto.testing import FunctionModel


@pytest.fixture
def db(tmp_path):
    return tmp_path / "runs.db"


def sql(db, statement):
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute(statement)


async def test_only_its_owner_can_read_the_file_and_deps_are_not_in_it(db):
    await agent().run("x", store=db, deps="a connection string")
    assert (db.stat().st_mode & 0o777, b"connection string" in db.read_bytes()) == (0o600, False)


async def test_any_text_comes_back_exactly(db):
    text = '\0\1\2\3"\\n\n\ud800é🙂' * 200
    echo = agent(answer=text)
    await echo.run(text, store=db, run_id="r")
    assert ((await echo.resume("r", store=db)).output, echo.model.calls) == (text, 1)


async def test_looking_for_a_run_creates_no_file(db):
    with pytest.raises(RunNotFound):
        await agent().resume("r", store=db)
    assert not list(db.parent.iterdir())


async def test_many_runs_in_one_process_share_a_store(db):
    await asyncio.gather(*(agent().run(str(n), store=db) for n in range(100)))
    assert len(Runs(db).list(status="completed")) == 100


async def test_twice_the_turns_take_about_twice_the_disk(tmp_path):
    async def fetch(page: int) -> str:
        return os.urandom(500).hex()

    sizes = []
    for turns in (100, 200):
        model = FunctionModel(
            lambda r, turns=turns: (
                "done" if len(r.messages) > 2 * turns else ToolCall("fetch", {"page": len(r.messages)})
            )
        )
        await Agent("a", model=model, tools=[fetch], max_steps=999).run("x", store=tmp_path / f"{turns}.db")
        sizes.append((tmp_path / f"{turns}.db").stat().st_size)
    assert sizes[1] < 2.1 * sizes[0]


@pytest.mark.parametrize("line", [1_000_000, 80])
async def test_a_large_input_in_twenty_prompts_is_stored_about_once(db, line):
    document = "\n".join(os.urandom(line // 2).hex() for _ in range(1_000_000 // line))
    await Parallel(
        [Node(agent(answer="ok"), transform=lambda c, n=n: f"Question {n}:\n{c.input}") for n in range(20)]
    ).run(document, store=db)
    assert db.stat().st_size < 1_600_000


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(
    st.lists(
        st.lists(st.sampled_from([b'"', b"\\n", b"a" * 300, b"b" * 90, b"c", b"d" * 5000]), max_size=30).map(b"".join),
        max_size=6,
    ),
    st.integers(0, 6),
)
def test_rows_unpack_to_what_was_packed_across_a_restart(texts, restart):
    first, second, reader = Packer(), Packer(), Packer()
    rows = [first.pack(text) for text in texts[:restart]]
    assert [second.unpack(row) for row in rows] == texts[:restart]
    rows += [second.pack(text) for text in texts[restart:]]
    assert [reader.unpack(row) for row in rows] == texts


@pytest.mark.parametrize("restart", [0, 10, 80])
def test_a_text_is_stored_once_however_much_has_come_since(restart):
    texts = [b'"%s"' % (b"%04d" % number * 500) for number in range(100)]
    first, second, reader = Packer(), Packer(), Packer()
    rows = [first.pack(text) for text in texts[:restart]]
    for row in rows:
        second.skip(row)
    rows += [second.pack(text) for text in [*texts[restart:], *texts]]
    assert [reader.unpack(row) for row in rows] == texts * 2
    assert max(map(len, rows[100:])) < 20


def garble(db):
    data = bytearray(db.read_bytes())
    data[100:8000] = b"\xff" * 7900
    db.write_bytes(data)


def foreign(db):
    db.unlink()
    sql(db, "CREATE TABLE customers (name)")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda db: db.write_text("my notes " * 50), "not a Stretto store"),
        (foreign, "another program's"),
        (lambda db: sql(db, "PRAGMA user_version = 99"), "Upgrade Stretto"),
        (garble, "damaged"),
        (lambda db: db.write_bytes(db.read_bytes().replace(b"<x>", b"<y>")), "damaged"),
        (lambda db: sql(db, "DELETE FROM journal WHERE number = 1"), "damaged"),
        (lambda db: sql(db, "DELETE FROM journal"), "damaged"),
    ],
)
async def test_a_file_that_cannot_be_trusted_is_refused_and_left_as_it_was(db, spoil, message):
    two_commits = agent() >> agent()
    await two_commits.run("x", store=db, run_id="r")
    spoil(db)
    before = db.read_bytes()
    with pytest.raises(StoreError, match=message):
        await two_commits.run("x", store=db, run_id="r")
    assert db.read_bytes() == before


async def test_a_full_disk_stops_the_run_and_keeps_what_was_recorded(db, monkeypatch):
    connect = Database._connect

    def small(self):
        connection = connect(self)
        connection.execute("PRAGMA max_page_count = 20")
        return connection

    writer = agent(answer=lambda request: os.urandom(5000).hex())
    chain = Sequential([writer] * 12, continue_on_error=True)
    with monkeypatch.context() as patch:
        patch.setattr(Database, "_connect", small)
        with pytest.raises(StoreError, match="Free some disk space") as raised:
            await chain.run("x", store=db, run_id="r")
    assert raised.value.result.steps[0].ok
    assert ((await chain.resume("r", store=db)).ok, writer.model.calls) == (True, 13)


HOLDER = """
import sys, time
from stretto import step
def hold(input): open(sys.argv[1] + "-lock").close(); print(flush=True); time.sleep(60)
step(hold).run_sync("x", store=sys.argv[1], run_id="r")
"""


async def test_a_second_process_is_refused_until_the_owner_dies(db):
    @step
    def hold(input): ...

    with subprocess.Popen([sys.executable, "-c", HOLDER, db], stdout=subprocess.PIPE) as owner:
        try:
            owner.stdout.readline()
            assert Runs(db).info("r").status == "running"
            with pytest.raises(RunBusy):
                await hold.resume("r", store=db)
            with pytest.raises(RunBusy):
                Runs(db).delete("r")
        finally:
            owner.kill()
    assert [info.id for info in Runs(db).list(status="interrupted")] == ["r"]
    assert (await hold.resume("r", store=db)).pending[0].kind == "outcome_unknown"


@pytest.mark.live
def test_real_kills_in_eight_processes_lose_and_repeat_nothing():
    stress = Path(__file__).parents[3] / "benchmarks" / "stress.py"
    done = subprocess.run([sys.executable, stress, "--kills", "80"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


async def test_an_odd_value_in_one_runs_error_harms_no_other_run(db):
    @step
    async def refuse(input):
        raise Blocked("no", when=object())

    outcomes = await asyncio.gather(refuse.run("x", store=db), agent().run("x", store=db), return_exceptions=True)
    assert (type(outcomes[0]), outcomes[1].output) == (Blocked, "<x>")


async def test_a_sync_step_can_emit(db):
    await step(lambda input: emit("half way", done=0.5)).run("x", store=db, run_id="r")
    assert [event.value for event in Runs(db).steps("r").events] == [{"done": 0.5}]


async def test_leaving_a_stream_at_its_last_event_keeps_the_result(db):
    async with agent().stream("x", store=db) as events:
        async for event in events:
            if event.type == "finished":
                break
    assert (await events.result()).output == "<x>"


async def test_a_paused_run_is_freed_without_the_cycle_collector(db):
    chain = Sequential([agent(), Approval("Go on?")])
    gc.disable()
    try:
        kept = [weakref.ref((await chain.run("x", store=db, run_id="r")).steps[0]) for _ in ("run", "resumed")]
        await asyncio.sleep(0.05)  # the loop lets go of its cancelled timers
        assert [step() for step in kept] == [None, None]
    finally:
        gc.enable()


def test_a_folder_is_refused_as_such_and_gets_nothing_beside_it(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(StoreError, match="is a folder"):
        Runs(tmp_path / "folder").list()
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]
