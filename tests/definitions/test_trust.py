from pathlib import Path

import pytest

from stretto import Agent, DefinitionError, tool
from stretto.definitions import Untrusted, distrust, find_agents, from_data, load, to_mermaid, trust

TOOLS = "open('ran', 'w').close()\ndef shout(text: str) -> str:\n    return text.upper()\n"
AGENT = "---\nname: helper\ndescription: Helps.\ntools: Read, grep\ntier: fast\n---\nBe of help.\n"
PROJECT = ".stretto/agents/helper.md"


async def test_python_code_runs_only_once_it_is_trusted(write):
    write(TOOLS, "flows/tools.py")
    file = write("flows:\n  main:\n    sequential: [tools.py:shout]", "flows/flow.yaml")
    with pytest.raises(Untrusted, match=r"flow.yaml:3: this runs the Python code tools.py:shout.*stretto trust"):
        load(file)
    assert not Path("ran").exists()
    assert [need.kind for need in trust(file)] == ["python"]
    assert (await load(file).run("hi")).output == "HI"


@pytest.mark.parametrize(
    ("kind", "flow"),
    [
        ("python", "json:dumps"),
        ("python", {"agent": {"output": "decimal:Decimal"}}),
        ("python", {"stretto:Approval": {}}),
        ("python", {"monitor": {"probe": "recon", "trigger": {"regex": "(a+)+b"}}}),
        ("python", {"agent": {"output": {"json_schema": {"items": {"pattern": "(?=(a+)+b)"}}}}}),
        ("python", {"agent": {"output": {"json_schema": {"patternProperties": {"(a+)+b": {}}}}}}),
        ("command", {"command": ["ls"]}),
        ("command", {"agent": {"tools": ["shell"]}}),
        ("command", {"agent": {"tools": [{"use": "write", "writes": False}]}}),
        ("command", "operator"),
        ("command", {"sequential": ["build"]}),
        ("command", {"reflect": {"critics": "redteam"}}),
        ("command", {"workspace": {"flow": "recon", "directory": "elsewhere"}}),
        ("command", {"review": None}),
        (
            "endpoint",
            {"agent": {"model": {"openai": {"name": "m", "provider": "openai", "base_url": "http://127.0.0.1:1"}}}},
        ),
        ("endpoint", {"agent": {"fallback": [{"openai_chat": "m", "base_url": "http://127.0.0.1:1"}]}}),
        ("endpoint", {"agent": {"instructions": {"env": "STRETTO_HOME"}}}),
        ("endpoint", {"agent": {"model": "local:someone/something"}}),
    ],
)
def test_each_kind_of_need_can_be_refused_by_itself(kind, flow):
    with pytest.raises(Untrusted) as raised:
        from_data(flow, trusted={"python", "command", "endpoint", "agent"} - {kind})
    assert raised.value.kind == kind
    assert from_data(flow, trusted={kind}).name


def test_trust_outlasts_other_edits_but_not_a_changed_command(write):
    text = "agents: {a: One.}\nflows: {main: {sequential: [a, {command: [ls]}]}}"
    trust(write(text))
    assert load(write(text.replace("One", "Two"))).name == "flow"
    for changed in ("[ls, -l]", "[ls], env: {PATH: .}"):
        with pytest.raises(Untrusted):
            load(write(text.replace("[ls]", changed)))


@pytest.mark.parametrize(
    ("trusted", "change"),
    [("{command: [ls]}", "argv: [pwd]"), ("{with_defaults: {flow: {workspace: recon}, model: fast}}", "directory: up")],
)
def test_what_is_trusted_cannot_be_bent_by_use(write, trusted, change):
    trust(write(text := f"flows:\n  base: {trusted}\n"))
    with pytest.raises(Untrusted):
        load(write(text + f"  main: {{use: base, {change}}}"))


def test_trust_is_for_one_file_and_can_be_ignored_or_withdrawn(write):
    text = "flows: {main: {command: [ls]}}"
    trust(file := write(text))
    with pytest.raises(Untrusted):
        load(write(text, "other.yaml"))
    with pytest.raises(Untrusted):
        load(file, trusted=False)
    distrust(file)
    with pytest.raises(Untrusted):
        load(file)


def test_a_need_is_shown_without_secrets_or_control_characters():
    asked = []
    from_data({"command": ["ls", "\x1b[2K", "ghp_" + "a1B2" * 9]}, trusted=lambda need: not asked.append(str(need)))
    assert asked[0].isprintable()
    assert "a1B2" not in asked[0]


@pytest.mark.parametrize(
    "changed", [{"use": "pay", "needs_approval": False}, {"use": "alias", "needs_approval": False}, {"tool": "pay"}]
)
def test_untrusted_data_cannot_take_the_approval_off_a_supplied_tool(changed):
    @tool(needs_approval=True)
    def pay(amount: int) -> str:
        return "paid"

    assert from_data({"agent": {"tools": ["pay"]}}, functions=[pay]).tools == (pay,)
    with pytest.raises(Untrusted):
        from_data({"flows": {"alias": "pay", "main": {"agent": {"tools": [changed]}}}}, functions=[pay])


def test_a_file_may_not_hold_a_key():
    with pytest.raises(DefinitionError, match="must not hold an API key"):
        from_data({"agent": {"model": {"openai": {"name": "m", "api_key": "abc"}}}}, trusted=True)


def test_drawing_data_runs_no_code(write):
    write(TOOLS, "tools.py")
    write(TOOLS, "../home/agents/tools.py")
    write(AGENT.replace("grep", "tools.py:shout"), "../home/agents/helper.md")
    assert "shout" in to_mermaid({"sequential": ["tools.py:shout", "helper", {"command": ["ls"]}]})
    assert not Path("ran").exists()


def test_an_agent_file_is_an_agent(write):
    Path(write("", "../home/agents/helper.md")).write_bytes(AGENT.replace("\n", "\r\n").encode("utf-8-sig"))
    agent = load("helper")
    assert isinstance(agent, Agent)
    assert (agent.description, agent.model, agent.instructions) == ("Helps.", "fast", "Be of help.")
    assert [tool.name for tool in agent.tools] == ["read", "grep"]


def test_the_projects_agents_hide_the_users_which_hide_the_bundled(write):
    for name in ("../home/agents/recon.md", "../home/agents/analyst.md", ".stretto/agents/analyst.md"):
        write("---\ndescription: Mine.\n---\nGo.", name)
    Path("deep/down").mkdir(parents=True)
    found = find_agents("deep/down")
    assert [found[name].scope for name in ("debrief", "recon", "analyst")] == ["bundled", "user", "project"]


@pytest.mark.parametrize("target", ["helper", PROJECT])
def test_a_projects_agent_is_refused_until_trusted_and_again_once_changed(write, target):
    write(AGENT, PROJECT)
    file = write("flows: {main: {sequential: [helper]}}")
    with pytest.raises(Untrusted, match=r"stretto trust \.stretto.agents.helper\.md"):
        load(file)
    trust(target)
    assert find_agents()["helper"].trusted
    assert load(file).children[0].instructions == "Be of help."
    write(AGENT + "And more.", PROJECT)
    with pytest.raises(Untrusted):
        load("helper")


def test_a_project_cannot_slip_an_agent_into_a_bundled_flow(write):
    assert load("build").name == "build"
    write(AGENT.replace("helper", "redteam"), PROJECT)
    with pytest.raises(Untrusted):
        load("build")


def test_allowing_agents_does_not_run_their_python(write):
    write(TOOLS, ".stretto/agents/tools.py")
    write(AGENT.replace("grep", "tools.py:shout"), PROJECT)
    with pytest.raises(Untrusted):
        load("helper", trusted={"agent"})
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("Just words.", "helper.md:1: it does not begin with settings"),
        (AGENT.replace("fast", "fats"), 'helper.md:5: there is no tier "fats". Did you mean "fast"'),
        (AGENT.replace("grep", "grap"), 'helper.md:4: there is no tool "grap"'),
        (AGENT.replace("description", "descripton"), 'helper.md:3: agent has no field "descripton"'),
        (AGENT.replace("grep", "helper"), "among its own tools"),
    ],
)
def test_a_broken_agent_file_fails_only_when_it_is_used(write, text, error):
    write(text, "../home/agents/helper.md")
    assert load("recon").name == "recon"
    with pytest.raises(DefinitionError, match=error):
        load("helper")


def test_a_definition_cannot_take_the_guardrails_off_a_trusted_agent(write):
    trust(write(AGENT.replace("tier: fast", "input_guardrails: [{expression: 'false'}]"), PROJECT))
    assert from_data({"use": "helper", "temperature": 0}, trusted=()).input_guardrails
    with pytest.raises(Untrusted, match="changes the options of helper"):
        from_data({"use": "helper", "input_guardrails": []}, trusted=())
