import asyncio

import pytest

from stretto import (
    Agent,
    Budget,
    BudgetExceeded,
    Dag,
    DefinitionError,
    Each,
    Node,
    Parallel,
    Race,
    Reflect,
    Sequential,
    Team,
    flow,
)
from stretto.definitions import Input, most_calls
from stretto.errors import BadInput, Blocked
from stretto.integrations import CLIAgent
from stretto.testing import FunctionModel, ScriptedModel

A, B = Agent("a", instructions="A"), Agent("b", instructions="B", description="The second.")


async def test_names_refer_to_members_at_any_depth(echo):
    patterns = {
        "main": Sequential(["graph", Node("a", transform="{{ previous }}!")]),
        "graph": Dag({"first": "a", "second": Node("b", deps=["first"])}),
    }
    assert (await Team([A, B], patterns, model=echo).run("main", "x")).output == "A(B(A(x))!)"


def test_a_name_among_tools_is_a_member_with_its_description():
    (tool,) = Team([Agent("boss", tools=["b"]), B])["boss"].tools
    assert (tool.flow, tool.spec.description) == (B, "The second.")


def test_a_member_without_a_name_takes_its_key(echo):
    team = Team({"writer": Agent()}, {"twice": Each("writer")}, model=echo)
    assert team.run_sync("twice", ["x"]).steps[0].path == "twice/writer[0]"


async def test_an_unresolved_name_is_refused_before_any_call():
    model = ScriptedModel([])
    with pytest.raises(DefinitionError, match='"b" is a name, not a flow'):
        await Sequential([A, "b"]).run("x", model=model)
    assert not model.requests


@pytest.mark.parametrize(
    ("patterns", "problem"),
    [
        ({"p": Sequential(["writre"])}, 'p: there is no agent or flow "writre". Did you mean "writer"'),
        ({"p": Sequential(["q"]), "q": Parallel(["p"])}, "contains itself: p -> q -> p"),
        ({"writer": Sequential([A])}, "both named"),
    ],
)
def test_a_mistake_is_found_when_the_team_is_made(patterns, problem):
    with pytest.raises(DefinitionError, match=problem):
        Team([Agent("writer")], patterns)


async def test_an_agents_model_beats_the_runs_which_beats_the_teams():
    def model(name):
        return FunctionModel(lambda request: name)

    team = Team([A, B.replace(model=model("own"))], {"both": Parallel(["a", "b"])}, model=model("team"))
    assert (await team.run("both", "x")).output == ["team", "own"]
    assert (await team.run("both", "x", model=model("run"))).output == ["run", "own"]


async def test_a_member_keeps_its_class_and_its_kind_of_result(echo):
    race = Team([A], {"race": Race(["a"])}, model=echo)["race"]
    assert isinstance(race, Race)
    assert (await race.run("x")).winner == "a"


async def test_guardrails_apply_to_every_agent(echo):
    team = Team([A, B], {"main": Sequential(["a", "b"])}, model=echo, input_guardrails=[lambda text: "A(" not in text])
    with pytest.raises(Blocked, match="sequential/b"):
        await team.run("main", "x")


async def test_the_smaller_of_two_budgets_holds(echo):
    pipeline = Sequential(["a", "a", "a"], budget=Budget(calls=5, tokens=10**6))
    team = Team([A], {"main": pipeline}, model=echo, budget=Budget(calls=2))
    with pytest.raises(BudgetExceeded) as raised:
        await team.run("main", "x")
    assert raised.value.result.usage.calls == 2


@pytest.mark.looptime
async def test_an_agents_limit_holds_across_patterns():
    async def slow(request):
        await asyncio.sleep(1)
        return str(asyncio.get_running_loop().time())

    patterns = {"pair": Parallel(["a", "a"]), "main": Parallel(["pair", "a"])}
    (first, second), third = (
        await Team([A], patterns, model=FunctionModel(slow), max_concurrent=1).run("main", "x")
    ).output
    assert len({first, second, third}) == 3


@pytest.mark.parametrize(
    ("given", "outcome"),
    [
        ("bees", "bees x2"),
        ({"topic": "bees", "times": "3"}, "bees x3"),
        ({"topic": "bees", "time": 3}, 'Did you mean "times"'),
        ({"times": 3}, "no value for topic"),
        ({"topic": "bees", "times": "often"}, "times: Input should be a valid integer"),
    ],
)
async def test_named_inputs_are_checked_and_filled_in(given, outcome):
    main = Sequential([Node(str, transform="{{ inputs.topic }} x{{ inputs.times }}")])
    team = Team(patterns={"main": main}, inputs={"topic": str, "times": Input(int, default=2)})
    try:
        assert (await team.run("main", given)).output == outcome
    except BadInput as error:
        assert outcome in str(error)


@flow
async def anything(text: str) -> str:
    return text


@pytest.mark.parametrize(
    ("definition", "calls"),
    [
        (A, 1),
        (Agent(output=int), 3),
        (Agent(tools=[anything.function], max_steps=7), 7),
        (Agent(tools=[A], max_steps=2), 2 + 64),
        (Agent(input_guardrails=[B]), 2),
        (Sequential([A, Parallel([A, B]), str]), 3),
        (Reflect(A, [B], max_iterations=2), 2 * (1 + 2)),
        (Each(A), None),
        (CLIAgent(["agent"]), None),
        (Each([A, B]), 2),
        (Sequential([A, anything]), None),
        (Sequential([Each(A, budget=Budget(calls=9)), A]), 10),
    ],
)
def test_most_calls(definition, calls):
    assert most_calls(definition) == calls
