import pytest
from patterns.cast import DOWN, clock, events, prompts, says, slow

from stretto import Supervisor, collect_outputs
from stretto.errors import InvalidOutput

pytestmark = pytest.mark.looptime
DONE = {"action": "complete", "output": "the answer"}


def delegate(worker, input="a job"):
    return {"action": "delegate", "worker": worker, "workerInput": input}


def team():
    return [slow("researcher", 1, "the facts", description="Finds things"), slow("writer", 1, "the prose")]


async def test_the_manager_keeps_the_task_the_workers_and_all_results():
    manager = says("manager", delegate("researcher"), delegate("writer"), DONE)
    result = await Supervisor(manager, team()).run("the task")
    assert (result.output, result.rounds, result.exhausted) == ("the answer", 2, False)
    assert all(part in prompts(manager)[2] for part in ("the task", "Finds things", "the facts", "the prose"))


async def test_a_worker_sees_the_task_and_its_job():
    await Supervisor(says("manager", delegate("writer", "the job"), DONE), workers := team()).run("the task")
    assert "the task" in prompts(workers[1])[0] and "the job" in prompts(workers[1])[0]


async def test_several_jobs_run_at_once():
    jobs = {"action": "delegate", "jobs": [{"worker": "writer", "input": job} for job in "abc"]}
    began = clock()
    rounds = await events(Supervisor(says("manager", jobs, DONE), team()), "task", "supervisor_round")
    assert (clock() - began, rounds[0]) == (1, {"round": 1, "workers": ["writer"] * 3})


async def test_extract_can_reach_the_workers_results():
    manager = says("manager", delegate("researcher"), DONE)
    flow = Supervisor(manager, team(), extract=lambda answer, result: [answer, *collect_outputs(result.results)])
    assert (await flow.run("task")).output == ["the answer", "the facts"]


async def test_a_workers_failure_is_reported_to_the_manager():
    result = await Supervisor(manager := says("manager", delegate("w"), DONE), [says("w", DOWN)]).run("task")
    assert DOWN in prompts(manager)[1] and DOWN in result.warnings[0]


@pytest.mark.parametrize(
    ("order", "problem"),
    [
        (delegate("writr"), 'Did you mean "writer"'),
        ({"action": "complete"}, '"output"'),
        ({"action": "delegate", "jobs": []}, "from 1 to 8 jobs"),
        ({"action": "delegate", "jobs": [{"worker": "writer", "input": "x"}] * 9}, "not 9"),
    ],
)
async def test_a_bad_order_gets_one_repair_and_then_raises(order, problem):
    with pytest.raises(InvalidOutput, match=problem):
        await Supervisor(says("manager", order, order), team()).run("task")


@pytest.mark.parametrize("last", [DONE, "the answer"])
async def test_at_the_cap_the_manager_is_asked_for_its_answer(last):
    result = await Supervisor(manager := says("manager", delegate("writer"), last), team(), max_rounds=1).run("task")
    assert (result.output, result.exhausted, len(result.warnings)) == ("the answer", True, 1)
    assert "the prose" in prompts(manager)[1]


async def test_a_delegation_is_never_the_answer():
    with pytest.raises(InvalidOutput, match="no more jobs"):
        await Supervisor(slow("manager", 0, delegate("writer")), team(), max_rounds=1).run("task")


async def test_functions_can_manage_and_work():
    async def manager(task, results):
        return {"action": "complete", "output": results["1. double"]["output"]} if results else delegate("double", task)

    async def double(number: int) -> int:
        return 2 * number

    assert (await Supervisor(manager, [double]).run(21)).output == 42
