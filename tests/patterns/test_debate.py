import pytest
from patterns.cast import DOWN, events, prompts, says, slow

from stretto import Debate, Vote
from stretto.errors import InvalidOutput, TooFewSucceeded

pytestmark = pytest.mark.looptime


def advocates(names="ab"):
    return [says(name, f"{name} opens", f"{name} rebuts") for name in names]


async def test_the_output_is_the_last_winning_proposal_with_a_record_of_each_round():
    last = {"winner": "b", "reasons": "cheap", "tradeOffs": "slow", "reverse_if": "load doubles"}
    result = await Debate(advocates(), says("judge", {"winnerId": "a", "score": 0.6}, last)).run("task")
    first, second = result.rounds
    assert (result.winner, result.output, first.proposals) == ("b", "b rebuts", {"a": "a opens", "b": "b opens"})
    assert (first.judgement.score, second.judgement.trade_offs, second.judgement.reverse_if) == (
        0.6,
        "slow",
        "load doubles",
    )


async def test_openings_are_blind_and_rebuttals_see_everything():
    a, b = advocates()
    await Debate([a, b], says("judge", {"winner": "a", "feedback": "give numbers"}, "a")).run("the task")
    opening, rebuttal = prompts(b)
    assert "the task" in opening and "a opens" not in opening
    assert all(part in rebuttal for part in ("the task", "a opens", "b opens", "give numbers"))


async def test_the_judge_sees_the_task_and_a_rotated_order():
    await Debate(advocates(), judge := says("judge", "a", "a")).run("the task")
    first, second = prompts(judge)
    assert "the task" in first and "the task" in second
    assert first.index("a opens") < first.index("b opens") and second.index("b rebuts") < second.index("a rebuts")


async def test_it_stops_once_the_judge_finds_agreement():
    flow = Debate(advocates("abc"), says("judge", {"winner": "c", "agreed": True, "score": 1}), max_rounds=5)
    assert await events(flow, "task", "debate_round") == [{"round": 1, "winner": "c", "score": 1, "agent_count": 3}]


async def test_it_stops_once_the_proposals_are_the_same():
    assert len((await Debate([says("a", "x"), says("b", "x")], says("judge", "b")).run("task")).rounds) == 1


@pytest.mark.parametrize(
    "ruling", ["Both make good points, a most of all.", {"winnerId": "nobody"}, {"feedback": "hm"}]
)
async def test_a_malformed_verdict_crowns_nobody(ruling):
    with pytest.raises(InvalidOutput):
        await Debate(advocates(), says("judge", ruling, ruling)).run("task")


async def test_a_failed_advocate_cannot_win_and_is_reported():
    result = await Debate([says("c", DOWN), *advocates()], says("judge", "c", "b"), max_rounds=1).run("task")
    assert result.winner == "b" and DOWN in result.warnings[0]


async def test_a_round_needs_two_arguments():
    with pytest.raises(TooFewSucceeded):
        await Debate([says("a", "alone"), says("b", DOWN)], says("judge")).run("task")


async def test_the_judge_can_be_parsed_by_the_user_or_be_code():
    async def last(proposals):
        return max(proposals)

    parsed = Debate(
        advocates(), says("judge", "I pick b"), max_rounds=1, parse_judgement=lambda text: {"winnerId": text[-1]}
    )
    assert [(await flow.run("task")).winner for flow in (parsed, Debate(advocates(), last))] == ["b", "b"]


async def test_the_default_judge_uses_an_advocates_model():
    first = slow("a", 0, lambda prompt: "WINNER: b" if "<proposals>" in prompt else "mine")
    assert (await Debate([first, slow("b", 0)]).run("task")).winner == "b"


async def test_a_score_on_another_scale_does_not_void_the_ruling():
    result = await Debate(advocates(), says("judge", {"winnerId": "b", "score": 8}), max_rounds=1).run("task")
    assert (result.winner, result.rounds[0].judgement.score) == ("b", 8)


async def test_a_vote_of_judges_agrees_on_the_winner():
    bench = Vote([says(name, {"winner": "b", "reasons": name}) for name in "xyz"])
    assert (await Debate(advocates(), bench, max_rounds=1).run("task")).winner == "b"
