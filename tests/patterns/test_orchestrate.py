import pytest
from patterns.cast import DOWN, clock, prompts, says, slow

from stretto import Orchestrate
from stretto.errors import CheckFailed, InvalidOutput, TooFewSucceeded

pytestmark = pytest.mark.looptime
PLAN = {
    "subtasks": [{"id": "x", "task": "login"}, {"id": "y", "task": "tokens"}, {"task": "sessions", "dependsOn": ["x"]}]
}


def worker():
    return slow("worker", 1, lambda prompt: "did " + prompt.partition("<subtask>\n")[2].split()[0])


async def test_workers_see_the_goal_their_subtask_and_what_they_depend_on():
    began = clock()
    result = await Orchestrate(says("planner", PLAN), hand := worker(), merger := says("merger", "all")).run("the goal")
    assert (result.output, result.verified, clock() - began) == ("all", None, 2)
    assert [part in prompts(hand)[2] for part in ("the goal", "sessions", "did login", "tokens")] == [1, 1, 1, 0]
    assert all(part in prompts(merger)[0] for part in ("the goal", "did login", "did tokens", "did sessions"))


async def test_a_plan_over_the_cap_goes_back_to_the_planner():
    planner = says("planner", ["a", "b", "c"], ["a and b", "c"])
    result = await Orchestrate(planner, worker(), says("merger", "all"), max_subtasks=2).run("goal")
    assert [subtask.task for subtask in result.plan] == ["a and b", "c"] and "not 3" in prompts(planner)[1]


@pytest.mark.parametrize(
    ("plan", "problem"),
    [
        ([], "not 0"),
        ([{"id": 1, "task": "a", "depends_on": [1]}], "circle"),
        ([{"id": 1, "task": "a", "depends_on": [7]}], "depends on 7"),
        ([{"id": 1, "task": "a"}, {"id": 1, "task": "b"}], "same id"),
        ([{"id": 1}], 'no "task"'),
    ],
)
async def test_no_worker_starts_on_a_bad_plan(plan, problem):
    with pytest.raises(InvalidOutput, match=problem):
        await Orchestrate(slow("planner", 0, {"subtasks": plan}), says("worker"), says("merger")).run("goal")


async def test_the_synthesizer_is_told_what_failed():
    result = await Orchestrate(says("planner", PLAN), says("worker", DOWN, "ok"), merger := says("m", "part")).run(
        "goal"
    )
    assert [step.status for step in result.results] == ["failed", "completed", "skipped"] and result.warnings
    assert all(part in prompts(merger)[0].partition("<failed>")[2] for part in ("login", DOWN, "sessions"))


async def test_with_no_findings_there_is_no_answer():
    with pytest.raises(TooFewSucceeded):
        await Orchestrate(says("planner", ["a"]), says("worker", DOWN), says("merger")).run("goal")


def verified(*verdicts, **options):
    verify = says("verify", *(f"VERDICT: {verdict}\nadd dates" for verdict in verdicts))
    return Orchestrate(says("planner", ["a"]), worker(), says("merger", "first", "second"), verify=verify, **options)


async def test_by_default_the_answer_is_revised_without_repeating_the_work():
    result = await (flow := verified("REVISE", "PASS")).run("goal")
    assert (result.output, result.verified, len(prompts(flow.worker))) == ("second", True, 1)
    assert "add dates" in prompts(flow.synthesizer)[1] and "\nfirst\n" in prompts(flow.synthesizer)[1]


@pytest.mark.parametrize(("policy", "output"), [("note", "first"), ("revise", "second")])
async def test_an_answer_that_never_passes_is_not_verified(policy, output):
    result = await verified("REVISE", "REVISE", verify_policy=policy).run("goal")
    assert (result.output, result.verified, result.verdict.feedback) == (output, False, "add dates")


async def test_the_fail_policy_raises():
    with pytest.raises(CheckFailed, match="add dates"):
        await verified("REVISE", verify_policy="fail").run("goal")
