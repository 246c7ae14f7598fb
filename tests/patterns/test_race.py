import pytest
from patterns.cast import DOWN, clock, events, prompts, says, slow

from stretto import Approval, DefinitionError, FlowTimeout, MemoryStore, Race, Verdict, step
from stretto.errors import TooFewSucceeded

pytestmark = pytest.mark.looptime


async def timed(flow):
    began = clock()
    return await flow.run("task"), clock() - began


async def test_the_first_wins_and_the_losers_are_cancelled_at_once_and_counted():
    result, seconds = await timed(Race([slow("a", 100), slow("b", 1), slow("c", 50)], extract=str.upper))
    assert (result.winner, result.output, seconds, result.usage.calls) == ("b", "B", 1, 3)
    assert [step.status for step in result.all_results] == ["cancelled", "completed", "cancelled"]


async def test_a_quick_failure_does_not_win():
    result = await Race([slow("a", 1, DOWN), slow("b", 2)]).run("task")
    assert result.winner == "b" and DOWN in result.warnings[0]


@pytest.mark.parametrize(
    "accept",
    [lambda output: output == "b", "output == 'b'", slow("judge", 0, lambda prompt: {"passed": "\nb\n" in prompt})],
    ids=["function", "condition", "agent"],
)
async def test_an_answer_that_is_not_accepted_does_not_win(accept):
    assert (await Race([slow("a", 1), slow("b", 2)], accept=accept).run("task")).winner == "b"


async def test_min_success_waits_for_more_and_the_first_still_wins():
    result, seconds = await timed(Race([slow("a", 3), slow("b", 1), slow("c", 99)], min_success=2))
    assert (result.winner, seconds) == ("b", 3)


async def test_it_fails_as_soon_as_too_few_are_left():
    began = clock()
    with pytest.raises(TooFewSucceeded, match=DOWN):
        await Race([slow("a", 1, DOWN), slow("b", 99)], min_success=2).run("task")
    assert clock() - began == 1


async def test_resuming_a_race_that_nobody_won_asks_again():
    race, store = Race([says("a", "no", "yes")], accept="output == 'yes'"), MemoryStore()
    with pytest.raises(TooFewSucceeded, match="not accepted"):
        await race.run("task", store=store, run_id="r")
    assert (await race.resume("r", store=store)).output == "yes"


@pytest.mark.parametrize(
    ("first", "expected"),
    [((2,), ("a", 2, 1)), ((99,), ("b", 6, 2)), ((1, DOWN), ("b", 2, 2))],
    ids=["quick", "slow", "failing"],
)
async def test_a_backup_starts_only_when_the_first_is_slow_or_out(first, expected):
    result, seconds = await timed(Race([slow("a", *first), slow("b", 1), slow("c", 1)], stagger=5))
    assert (result.winner, seconds, result.usage.calls) == expected


async def test_no_more_than_max_concurrent_run():
    result, seconds = await timed(Race([slow("a", 2, DOWN), slow("b", 2), last := slow("c", 1)], max_concurrent=1))
    assert (result.winner, seconds, prompts(last)) == ("b", 4, [])


async def test_a_contender_that_waits_for_a_person_stays_in_the_race():
    race, store = Race([Approval(), slow("b", 1, DOWN)]), MemoryStore()
    [question] = (await race.run("task", store=store, run_id="r")).pending
    assert (await race.resume("r", store=store, answers={question.id: True})).winner == "approval"


async def test_the_timeout_covers_the_race():
    with pytest.raises(FlowTimeout):
        await Race([slow("a", 20)], timeout=10).run("task")


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("race_start", {"contenders": ["a", "a_2"]}),
        ("race_winner", {"winner": "a_2"}),
        ("race_cancelled", {"cancelled": ["a"]}),
    ],
)
async def test_events(name, data):
    assert await events(Race([slow("a", 2), slow("a", 1)]), "task", name) == [data]


async def test_resuming_repeats_no_side_effect_of_a_refused_contender():
    sent, store = [], MemoryStore()

    async def send(text):
        sent.append(text)

    for _ in range(2):
        with pytest.raises(TooFewSucceeded):
            await Race([slow("a", 1) >> send], accept=bool).run("task", store=store, run_id="r")
    assert sent == ["a"]


async def test_an_async_accept_is_awaited_once_and_recorded():
    seen, store = [], MemoryStore()

    async def accept(output):
        seen.append(output)
        return output == "b" or None

    flow = Race([slow("a", 1), slow("b", 2)], accept=accept) >> Approval()
    [question] = (await flow.run("task", store=store, run_id="r")).pending
    assert ((await flow.resume("r", store=store, answers={question.id: True})).output, seen) == ("b", ["a", "b"])


@pytest.mark.parametrize("verdict", [Verdict, lambda passed: {"passed": passed}])
async def test_a_verdict_from_accept_counts_by_what_it_says(verdict):
    assert (await Race([slow("a", 1), slow("b", 2)], accept=lambda o: verdict(o == "b")).run("task")).winner == "b"


async def test_a_complaint_from_accept_is_never_taken_for_a_yes():
    with pytest.raises(DefinitionError, match="could mean either"):
        await Race([slow("a", 1)], accept=lambda output: "too short").run("task")


async def test_a_check_that_complains_can_accept_as_a_step():
    async def check(output):
        return "too short" if output == "a" else None

    assert (await Race([slow("a", 1), slow("b", 2)], accept=step(check)).run("task")).winner == "b"
