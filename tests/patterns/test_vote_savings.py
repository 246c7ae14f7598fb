"""What `confidence` saves and costs, on simulated voters. Run it with `-m live -s` to see the figures."""

import random
from collections import Counter

import pytest

from stretto import Vote, flow
from stretto.errors import Tied

QUESTIONS, COUNT = 5000, 40


def accuracy(tally):
    """Answer 0 is right. A tie counts as a fair draw among the tied."""
    leaders = [answer for answer, votes in tally.items() if votes == max(tally.values())]
    return (0 in leaders) / len(leaders)


@pytest.mark.live
@pytest.mark.timeout(600)
async def test_confidence_saves_two_thirds_of_the_calls_for_under_half_a_point():
    chance, calls, early, full = random.Random(0), 0, 0, 0

    @flow
    async def voter():
        return next(unread)

    vote = Vote(voter, count=COUNT, confidence=0.95)
    for _ in range(QUESTIONS):
        skill = chance.uniform(0.35, 0.95)
        ballots = [0 if chance.random() < skill else chance.randint(1, 3) for _ in range(COUNT)]
        unread = iter(ballots)
        try:
            result = await vote.run(None)
        except Tied as tie:
            result = tie.result
        calls, early, full = (
            calls + len(result.ballots),
            early + accuracy(result.tally),
            full + accuracy(Counter(ballots)),
        )
    print(f"{calls / QUESTIONS:.1f} calls, {early / QUESTIONS:.2%} right; a full vote is {full / QUESTIONS:.2%} right")
    assert calls / QUESTIONS <= COUNT / 3 and (full - early) / QUESTIONS < 0.005
