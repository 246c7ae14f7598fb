import asyncio

import pytest

from stretto import Agent, Command, Each, Parallel, Sequential, flow
from stretto.errors import SharedWrite
from stretto.testing import FunctionModel
from stretto.workspace import TOOLS, Workspace

pytestmark = pytest.mark.looptime


@pytest.fixture
def asked():
    return []


@pytest.fixture
def agent(asked):
    async def answer(request):
        asked.append(request)
        await asyncio.sleep(1)
        return "done"

    return lambda name, tool="edit": Agent(name, model=FunctionModel(answer), tools=[TOOLS[tool]])


def gathered(*flows):
    @flow
    async def both(task):
        return await asyncio.gather(*(one(task) for one in flows), return_exceptions=True)

    return both


REFUSED = {
    "parallel": lambda agent: Parallel([agent("a"), agent("b", "shell")]),
    "absorbing": lambda agent: Parallel([agent("a"), agent("b")], min_success=0),
    "each": lambda agent: Each(agent("a")),
    "later in a branch": lambda agent: Parallel([agent("r", "read") >> agent("a"), Parallel([agent("b")])]),
    "as a tool": lambda agent: Parallel([agent("a"), agent("boss").replace(tools=[agent("b")])]),
    "nested directories": lambda agent: Parallel([Workspace(agent("a"), "x/y"), Workspace(agent("b"), "x")]),
    "only one allows it": lambda agent: Parallel([Workspace(agent("a"), shared_writes=True), agent("b")]),
    "own gather": lambda agent: gathered(agent("a"), gathered(agent("r", "edit"))),
}
ALLOWED = {
    "in turn": lambda agent: Parallel([agent("a"), agent("b")], max_concurrent=1),
    "in sequence": lambda agent: Sequential([agent("a"), agent("b")]),
    "with a reader": lambda agent: Parallel([agent("a"), agent("b", "read")]),
    "apart": lambda agent: Parallel([Workspace(agent("a"), "x"), Workspace(agent("b"), "xy")]),
    "on purpose": lambda agent: Workspace(Parallel([agent("a"), agent("b")]), shared_writes=True),
}


@pytest.mark.parametrize("shape", REFUSED)
async def test_two_writers_are_refused_before_either_starts(agent, asked, shape):
    with pytest.raises(SharedWrite, match="would both write in"):
        await REFUSED[shape](agent).run(["one", "two"])
    assert not asked


@pytest.mark.parametrize("shape", ALLOWED)
async def test_writers_that_cannot_collide_run(agent, asked, shape):
    await ALLOWED[shape](agent).run("task")
    assert len(asked) == 2


async def test_separate_runs_are_refused_and_leave_the_directory_free(agent, asked):
    outcomes = await asyncio.gather(agent("a").run("x"), agent("b").run("y"), return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [SharedWrite] * 2 and not asked
    assert await agent("a")("x") == "done"


async def test_a_late_second_writer_is_refused_and_the_first_goes_on(agent):
    first = asyncio.create_task(agent("a").run("x"))
    await asyncio.sleep(0.5)
    with pytest.raises(SharedWrite):
        await agent("b").run("y")
    assert (await first).ok


@pytest.mark.looptime(False)
async def test_checks_may_run_side_by_side():
    assert (await Parallel([Command(["true"]), Command(["true"])]).run()).verified
