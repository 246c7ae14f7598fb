import pytest

from stretto.cli import COMMANDS

AGENT = "---\nname: helper\ndescription: Helps.\n---\nHelp.\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(stretto, command):
    ran = stretto(command, "--help")
    assert ran.status == 0 and f"Usage: stretto {command}" in ran.out


def test_version(stretto):
    assert stretto("--version").out.startswith("stretto 0.")


@pytest.mark.parametrize("file", ["flow.yaml", "flow.py"])
def test_the_starter_checks_and_draws_and_is_not_overwritten(stretto, file):
    assert [stretto("init", file).status for _ in range(2)] == [0, 2]
    assert stretto("check", f"{file}:main", "--json").json["flows"] == [{"name": f"{file}:main", "most_calls": 3}]
    diagram = stretto("graph", file, "--direction", "td").out
    assert diagram.startswith("flowchart TD") and "sceptic" in diagram


def test_the_json_of_a_flow_is_a_flow_file(stretto):
    stretto("init", "flow.py")
    stretto.write("flow.json", stretto("graph", "flow.py", "--json").out)
    assert stretto("graph", "flow.json").out.count("advocate") == 1


def test_check_gives_the_line_of_a_mistake(stretto):
    ran = stretto("check", stretto.write("f.yaml", "agents:\n  main:\n    instrutions: Hi.\n"))
    assert ran.status == 2 and "f.yaml:3" in ran.err and "instructions" in ran.err


def test_a_projects_agent_is_refused_until_trusted(stretto):
    def trusted():
        return next(
            agent["trusted"] for agent in stretto("agents", "--json").json["agents"] if agent["name"] == "helper"
        )

    stretto.write(".stretto/agents/helper.md", AGENT)
    assert stretto("run", "helper", "hi", "--json").json["error"]["code"] == "untrusted"
    assert stretto("check", "helper", "--json").json["needs_trust"] and not trusted()
    assert "Trusted" in stretto("trust", "helper").out and trusted()
    stretto("trust", "helper", "--forget")
    assert not trusted() and "not trusted" in stretto("agents").out
