"""Reading decisions, through Route and Reflect."""

import json
from typing import Literal

import pytest
from hypothesis import given, settings, strategies as st
from patterns.cast import prompts, says, slow
from pydantic import BaseModel

from stretto import Agent, DefinitionError, File, MemoryStore, Reflect, Route, Sequential, Vote, flow
from stretto.errors import InvalidOutput, StepFailed
from stretto.patterns.decisions import choice, verdict

pytestmark = pytest.mark.looptime


def route(router, **options):
    return Route(router, [slow("billing", 0), slow("technical", 0)], **options)


@pytest.mark.parametrize(
    "answer",
    [
        '{"choice": "technical"}',
        "technical",
        '"Technical".',
        "ROUTE: technical\nIt is not about billing.",
        "**Route:** technical\r\nbecause",
        '```json\n{"choice": "technical"}\n```',
        "```\nROUTE: technical\n```",
        'Here you are: {"route": "technical"}',
        '<think>{"choice": "billing"}\nROUTE: billing</think>\nROUTE: technical',
    ],
)
async def test_each_format_is_read_with_one_request(answer):
    assert (await route(says("router", answer)).run("help")).choice == "technical"


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "This is not billing.",
        "I think it is\ntechnical",
        "ROUTE: billing or technical",
        "ROUTE: billing\nROUTE: technical",
        "You might say\nROUTE: billing",
        '{"choice": "billing"} or {"choice": "technical"}',
        '{"choice": "billing"',
        '{"choice": ["billing"]}',
        "<think>ROUTE: billing",
    ],
)
async def test_nothing_is_guessed_and_there_is_exactly_one_repair(answer):
    router = says("router", answer, answer)
    with pytest.raises(InvalidOutput, match="router gave no usable answer"):
        await route(router).run("help")
    assert len(prompts(router)) == 2


async def test_an_agent_is_asked_by_schema_with_the_names_as_an_enum():
    router = says("router", {"choice": "billing"})
    await route(router).run("help")
    assert router.model.requests[0].schema["properties"]["choice"]["enum"] == ["billing", "technical"]


async def test_the_repair_says_what_was_wrong():
    router = says("router", "biling", "billing")
    assert (await route(router).run("help")).choice == "billing"
    assert 'Did you mean "billing"?' in prompts(router)[1]


@pytest.mark.parametrize("wrap", [lambda agent: agent, lambda agent: Sequential([agent])], ids=["agent", "pattern"])
async def test_resuming_asks_again_after_an_unreadable_answer(wrap):
    flow, store = route(wrap(says("router", "hm", "hm", "billing"))), MemoryStore()
    with pytest.raises(InvalidOutput):
        await flow.run("help", store=store, run_id="r")
    assert (await flow.resume("r", store=store)).choice == "billing"


class Pick(BaseModel):
    choice: Literal["billing", "technical"]


async def typed(request: str) -> Pick:
    return Pick(choice=request)


async def named(request):
    return request


async def in_a_dict(candidates, request):
    return {"choice": request if request in candidates else None}


async def from_the_prompt(prompt):
    return "technical" if "<request>\ntechnical" in prompt else "billing"


@pytest.mark.parametrize("router", [typed, named, in_a_dict, from_the_prompt, Sequential([named, typed])])
async def test_plain_code_gets_the_subject_and_returns_what_is_natural(router):
    assert (await route(router).run("technical")).choice == "technical"


async def test_an_agent_keeps_its_own_output_type():
    router = says("router", {"choice": "technical"}, output=Pick)
    assert (await route(router).run("help")).steps[0].output == Pick(choice="technical")


async def test_an_agents_own_guardrail_still_sees_text():
    async def texts_only(text: str) -> bool:
        return "billing" in text

    assert (await route(says("router", {"choice": "billing"}, output_guardrails=[texts_only])).run("x")).ok


async def test_a_pattern_in_the_slot_is_told_the_options_and_the_format():
    voter = slow("voter", 0, {"choice": "technical"})
    assert (await route(Vote(voter)).run("help")).choice == "technical"
    assert '"enum": ["billing", "technical"]' in prompts(voter)[0]


async def test_an_exception_in_a_deciding_function_is_an_error_even_with_a_fallback():
    async def router(request):
        raise ValueError("bug")

    with pytest.raises(StepFailed, match="bug"):
        await route(router, fallback="billing").run("help")


async def test_a_parameter_that_is_not_on_offer_is_named_with_those_that_are():
    async def router(request, customer):
        return "billing"

    with pytest.raises(DefinitionError, match=r'"customer".*candidates, request, prompt'):
        await route(router).run("help")


@pytest.mark.parametrize(
    ("wording", "expected"), [("Pick.", "</request>\n\nPick."), (lambda material: material["request"] * 2, "helphelp")]
)
async def test_a_built_in_prompt_can_be_replaced(wording, expected):
    router = says("router", "billing")
    await route(router, router_prompt=wording).run("help")
    assert prompts(router)[0].endswith(expected)


async def test_a_file_in_the_task_reaches_the_judge_as_a_file():
    image, critic = File.from_bytes(b"pixels", "image/png"), says("critic", "VERDICT: PASS")
    await Reflect(says("writer", "a cat"), critic).run(["Describe it", image])
    assert list(critic.model.requests[0].messages[-1].files) == [image]


async def test_an_agent_with_no_instructions_or_model_can_decide():
    result = await route(Agent("router")).run("help", model=says("run", "billing").model)
    assert result.choice == "billing"


PIECES = st.sampled_from(
    ["ROUTE:", "VERDICT:", "PASS", "a", "b", "\n", "```", "<think>", "</think>", "{", "}", '"', "1e9", " "]
)
DATA = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["choice", "passed", "score", "feedback"]), inner),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(PIECES).map("".join) | DATA | DATA.map(json.dumps))
def test_any_answer_gives_a_valid_decision_or_a_value_error(answer):
    for form, valid in [
        (choice(("a", "b")), lambda name: name in ("a", "b")),
        (verdict(), lambda found: isinstance(found.passed, bool)),
        (verdict("score"), lambda found: 0 <= found.score <= 1),
    ]:
        try:
            decision = form.read(answer)
        except ValueError:
            continue
        assert valid(decision)


async def test_a_routers_only_field_is_its_choice():
    class Triage(BaseModel):
        category: str

    router = says("router", {"category": "technical"}, output=Triage)
    assert (await route(router, fallback="billing").run("help")).choice == "technical"


async def test_an_answer_is_read_once():
    read = []

    def parse(text):
        read.append(text)
        return True

    await Reflect(says("writer", "draft"), says("critic", "fine"), parse_evaluation=parse).run("task")
    assert read == ["fine"]


async def test_an_answer_that_the_agents_validator_changed_is_read_as_changed():
    router = says("router", "billing", validators=[lambda text: "technical"])
    assert (await route(router).run("help")).choice == "technical"


async def test_a_vote_in_the_slot_counts_decisions_whatever_their_reasons():
    jury = [says("a", "VERDICT: REVISE\nDull."), says("b", "VERDICT: PASS\nFine."), says("c", {"passed": True})]
    result = await Reflect(says("writer", "draft"), Vote(jury)).run("task")
    assert (result.verified, result.usage.calls) == (True, 4)


async def test_a_vote_whose_ballots_cannot_be_read_fails_safe():
    assert (await route(Vote(slow("voter", 0, "hm")), fallback="billing").run("help")).fell_back


async def test_a_models_silence_is_no_pass_when_a_flow_hands_it_on():
    critic = says("critic", "")

    @flow
    async def wrapped(prompt):
        return await critic(prompt)

    assert (await Reflect(says("writer", "draft"), wrapped, max_iterations=1).run("task")).verified is False
