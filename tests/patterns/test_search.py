import pytest
from patterns.cast import DOWN, events, prompts, says

from stretto import Search
from stretto.errors import TooFewSucceeded

pytestmark = pytest.mark.looptime


def search(*scores, **options):
    scorer = says("scorer", *(f"SCORE: {score}\nnote {score}" if isinstance(score, int) else score for score in scores))
    return Search(says("generator", *(f"idea {letter}" for letter in "abcdef")), scorer, **{"candidates": 2} | options)


async def test_the_best_score_never_falls():
    rounds = await events(search(70, 20, 10, 30), "task", "search_round")
    assert [(round["scores"], round["best_score"]) for round in rounds] == [([70, 20], 70), ([10, 30], 70)]


async def test_the_beam_is_refined_with_the_task_and_the_feedback():
    result = await (flow := search(20, 70, 70, 10, beam_width=2)).run("the task")
    assert [candidate.output for candidate in result.beam] == ["idea b", "idea c"] and result.output == "idea b"
    *_, third, fourth = prompts(flow.generator)
    assert all(part in third for part in ("the task", "idea b", "note 70")) and "idea a" in fourth


async def test_a_failed_scoring_is_not_a_zero():
    result = await search(DOWN, 0, max_rounds=1).run("task")
    assert (result.output, [candidate.score for candidate in result.candidates]) == ("idea b", [None, 0])
    assert "unscored" in result.warnings[0]


async def test_with_no_score_at_all_it_is_an_error():
    with pytest.raises(TooFewSucceeded, match="0 to 100"):
        await search("about 80, I think", 250, candidates=1).run("task")


@pytest.mark.parametrize(("target", "rounds", "verified"), [(90, 1, True), (95, 2, False)])
async def test_it_stops_at_the_target_and_shows_a_miss(target, rounds, verified):
    result = await search(10, 90, 20, 30, target=target).run("task")
    assert (result.rounds, result.verified) == (rounds, verified)


async def test_the_synthesizer_gets_the_beam():
    flow = search(10, 90, max_rounds=1, synthesizer=says("synthesizer", "final"))
    assert (await flow.run("task")).output == "final"
    assert "idea b" in prompts(flow.synthesizer)[0] and "idea a" not in prompts(flow.synthesizer)[0]


async def test_a_repeated_candidate_is_scored_once():
    result = await Search(says("generator", *"aaaa"), says("scorer", "50"), candidates=2).run("task")
    assert len(result.candidates) == 1


async def test_code_can_generate_and_score_on_its_own_scale():
    async def step(task, draft, attempt):
        return (draft or 0) + attempt

    async def closeness(number):
        return -abs(number - 7)

    assert (await Search(step, closeness, max_rounds=9, target=0).run(None)).output == 7


@pytest.mark.parametrize(("synthesizer", "rounds"), [(None, 1), (says("synthesizer", "final"), 2)])
async def test_no_round_is_bought_that_could_not_change_the_output(synthesizer, rounds):
    assert (await search(100, 20, 30, 40, beam_width=2, synthesizer=synthesizer).run("task")).rounds == rounds
