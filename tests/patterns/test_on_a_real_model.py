"""Whatever a weak model says, each deciding pattern ends in a valid result or a clear error, within its bound."""

from typing import Literal

import pytest

from stretto import (
    Agent,
    Debate,
    Dossier,
    Loop,
    Orchestrate,
    Reflect,
    Relay,
    Route,
    Search,
    Supervisor,
    Vote,
    with_reflection,
)
from stretto.definitions import most_calls
from stretto.errors import InvalidOutput, LimitExceeded, Tied, TooFewSucceeded, Truncated

pytestmark = [pytest.mark.live, pytest.mark.timeout(600)]


def agent(name, instructions="Answer in one short sentence.", **options):
    return Agent(name, instructions=instructions, **{"temperature": 0, "max_tokens": 200} | options)


billing = agent("billing", description="Charges, invoices and refunds")
technical = agent("technical", description="Crashes and errors")
brief = "Be very brief."
sources = {"runbook": "Payments time out after 30 seconds.", "config": "The payment timeout is 10 seconds."}

CASES = {
    "route": (
        Route(agent("router", ""), [billing, technical]),
        "I was charged twice.",
        lambda result: result.choice in ("billing", "technical"),
    ),
    "reflect": (
        Reflect(agent("writer"), agent("critic", brief), threshold=0.7, max_iterations=1),
        "What is the capital of France?",
        lambda result: result.verified == ((result.best_score or 0) >= 0.7),
    ),
    "with_reflection": (
        agent("writer", model=with_reflection("local:default", agent("critic", brief))),
        "What is the capital of France?",
        lambda result: result.verified is not None,
    ),
    "supervisor": (
        Supervisor(agent("manager", brief), [billing, technical], max_rounds=2, max_jobs=2),
        "I was charged twice. What should I do?",
        lambda result: result.exhausted == (result.rounds == 2),
    ),
    "debate": (
        Debate(
            [agent("tabs", "Argue for tabs in one sentence."), agent("spaces", "Argue for spaces in one sentence.")],
            agent("judge", brief),
            max_rounds=1,
        ),
        "Tabs or spaces?",
        lambda result: result.output == result.rounds[-1].proposals[result.winner],
    ),
    "vote": (
        Vote(agent("voter", "", output=Literal["yes", "no"]), count=5),
        "Is Paris in France?",
        lambda result: result.tally[result.output] == max(result.tally.values()),
    ),
    "relay": (
        Relay([billing, technical], router=agent("router", ""), max_turns=2),
        "I was charged twice.",
        lambda result: len(result.trace) <= 2,
    ),
    "orchestrate": (
        Orchestrate(
            agent("planner", brief), agent("worker"), agent("merger"), verify=agent("verifier", brief), max_subtasks=3
        ),
        "Name the capitals of France and of Italy.",
        lambda result: 1 <= len(result.plan) <= 3 and result.verified == result.verdict.passed,
    ),
    "loop": (
        Loop(agent("writer"), judge=agent("judge", brief), max_iterations=2),
        "What is the capital of France?",
        lambda result: result.verified,
    ),
    "search": (
        Search(agent("writer"), agent("scorer", brief), candidates=2, max_rounds=1),
        "Give a tagline for a bicycle shop.",
        lambda result: 0 <= result.best_score <= 100,
    ),
    "dossier": (
        Dossier(sources, agent("analyst", brief), extractor=agent("extractor", brief)),
        "When do payments time out?",
        lambda result: {claim.source for claim in result.claims} == set(sources),
    ),
}


@pytest.mark.parametrize("name", CASES)
async def test_it_ends_in_a_valid_result_or_a_clear_error(name):
    flow, task, valid = CASES[name]
    try:
        result = await flow.run(task, model="local:default")
    except (InvalidOutput, LimitExceeded, Tied, TooFewSucceeded, Truncated) as error:
        result = error.result
        assert error.path.startswith(flow.name) and error.fix
        print(f"{name}: {error}")
    else:
        assert valid(result)
        print(f"{name}: {result.output!r:.200} after {result.usage.calls} calls {result.warnings}")
    assert 0 < result.usage.calls <= (most_calls(flow) or result.usage.calls)
