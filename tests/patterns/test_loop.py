import pytest
from patterns.cast import prompts, says

from stretto import Each, Loop, MemoryStore
from stretto.errors import NotConverged

pytestmark = pytest.mark.looptime


async def double(number):
    return 2 * number


@pytest.mark.parametrize(
    "until", [lambda number: number > 5, lambda _, iteration: iteration == 3, "output == 8 * input"]
)
async def test_code_gets_its_own_last_output_until_the_condition_holds(until):
    result = await Loop(double, until=until).run(1)
    assert (result.output, result.iterations, result.verified) == (8, 3, None)


@pytest.mark.parametrize("last", ["end\nLOOP: DONE", "**LOOP: DONE**\r\nend"])
async def test_with_no_judge_the_body_says_when_it_is_done(last):
    body = says("body", "I will say LOOP: DONE later", "half\nLOOP: CONTINUE", last)
    assert (await Loop(body).run("the task")).output == "end"
    assert "LOOP: DONE" in prompts(body)[0] and "the task" in prompts(body)[2] and "\nhalf\n<" in prompts(body)[2]


async def test_a_marker_alone_keeps_the_previous_output():
    assert (await Loop(says("body", "the work", "LOOP: DONE")).run("task")).output == "the work"


async def test_a_judge_ends_it_and_the_body_cannot():
    body, judge = says("body", "LOOP: DONE", "real"), says("judge", "VERDICT: REVISE\nnot yet", "VERDICT: PASS")
    result = await Loop(body, judge=judge).run("task")
    assert (result.output, result.verified) == ("real", True) and "not yet" in prompts(body)[1]


async def test_the_judge_is_asked_only_once_the_condition_holds():
    assert (await Loop(double, until="output > 5", judge=says("judge", "VERDICT: PASS")).run(1)).output == 8


async def test_not_converging_is_an_error_with_the_last_output_and_can_be_resumed():
    loop, store = Loop(says("body", "a", "b", "c"), until="output == 'c'", max_iterations=2), MemoryStore()
    with pytest.raises(NotConverged) as raised:
        await loop.run("task", store=store, run_id="r")
    assert (raised.value.last, raised.value.result.best) == ("b", "b")
    assert (await loop.replace(max_iterations=3).resume("r", store=store)).output == "c"


async def test_until_may_be_async():
    async def big(number):
        return number > 5

    assert (await Loop(double, until=big).run(1)).output == 8


async def test_a_body_that_maps_over_a_list_gets_its_last_list():
    body = Each(says("editor", "a1", "a2"))
    assert (await Loop(body, until="iteration == 2").run(["a"])).output == ["a2"]
