import pytest
from patterns.cast import prompts, says, slow
from pydantic import BaseModel

from stretto import MemoryStore, Node, Relay
from stretto.errors import InvalidOutput, MaxTurnsExceeded

pytestmark = pytest.mark.looptime


class Triage(BaseModel):
    category: str


def triage():
    return says("triage", 'Sure! {"category": "technical", "chatter": 1}', output=Triage)


def by_category(last, history):
    return "triage" if last is None else last.output.category if len(history) == 1 else "done"


async def test_only_validated_data_is_handed_on():
    result = await Relay([triage(), technical := says("technical", "fixed")], router=by_category).run("it broke")
    assert prompts(technical) == ['{"category": "technical"}']
    assert [(turn.name, turn.output) for turn in result.trace] == [
        ("triage", Triage(category="technical")),
        ("technical", "fixed"),
    ]
    assert result.output == "fixed"


async def test_a_node_can_carry_the_original_input_forward():
    technical = says("technical", "fixed")
    shaped = Node(technical, transform=lambda c: f"{c.input} / {c.previous.category} / {len(c.history)}")
    await Relay({"triage": triage(), "technical": shaped}, router=by_category).run("it broke")
    assert prompts(technical) == ["it broke / technical / 1"]


@pytest.mark.parametrize(
    "router", ["{{ 'done' if history else 'b' }}", says("router", "b", {"next": "done"})], ids=["template", "agent"]
)
async def test_other_kinds_of_router(router):
    assert (await Relay([slow("a", 0), slow("b", 0)], router=router).run("task")).output == "b"


async def test_it_raises_at_the_cap_and_a_higher_cap_resumes():
    relay = Relay(
        [says("a", "1", "2", "3")], router=lambda last: "done" if last and last.output == "3" else "a", max_turns=2
    )
    with pytest.raises(MaxTurnsExceeded) as raised:
        await relay.run("task", store=(store := MemoryStore()), run_id="r")
    assert raised.value.result.best == "2"
    assert (await relay.replace(max_turns=3).resume("r", store=store)).output == "3"


async def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(InvalidOutput, match='Did you mean "triage"'):
        await Relay([triage()], router=lambda: "triag").run("task")


async def test_the_router_may_be_async():
    async def router(last, history):
        return "done" if last else "a"

    assert (await Relay([says("a", "hello")], router=router).run("task")).output == "hello"
