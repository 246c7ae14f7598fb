"""`stretto mcp`, driven by the official clients."""

import asyncio
import json
import subprocess
import sys
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest
from mcp import Client, StdioServerParameters
from mcp.types import ElicitResult
from servers import Say, Server

from stretto import Budget, Runs, SQLiteStore
from stretto.definitions.served import ServedFlows
from stretto.integrations.mcp.delegation import ServerTools
from stretto.integrations.mcp.limits import ServerLimits
from stretto.integrations.mcp.server import server
from stretto.models import Price, ToolCall
from stretto.testing import FunctionModel

live = pytest.mark.live
eras = pytest.mark.parametrize("mode", ["auto", "legacy"])
STRETTO = str(Path(sys.executable).with_name("stretto"))
FLOWS = """
agents:
  writer: {instructions: Write., description: Writes things.}
flows:
  twice: {sequential: [writer, writer]}
  publish: {sequential: [writer, {approval: Publish this?}, writer]}
  name: {ask: Which name?}
"""
ORDER = """
import os
from stretto import flow, step

@flow
async def main(order):
    try:
        return await step(lambda _: os.stat("mended") and "shipped", name="ship", idempotent=True)(order)
    except Exception:
        await step(str, name="refund")(order)
        raise
"""
TARGETS = [f"flows.yaml:{name}" for name in ("writer", "twice", "publish", "name")]
TOUCH = {"command": {"argv": [sys.executable, "-S", "-c", "open('touched', 'w')"]}}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("flows.yaml").write_text(FLOWS)


def person(*responses):
    """Fills in forms: `True` and `False` answer an approval, a mapping is the content, and text is an action."""

    async def fill(_, form):
        fill.shown.append(form.message)
        given = responses[min(len(fill.shown), len(responses)) - 1]
        if isinstance(given, str):
            return ElicitResult(action=given)
        return ElicitResult(action="accept", content=given if isinstance(given, dict) else {"approve": given})

    fill.shown = []
    return fill


class Assistant:
    def __init__(self, client):
        self.client = client

    async def call(self, tool, progress=None, **arguments):
        result = await self.client.call_tool(tool, arguments, progress_callback=progress)
        reply = json.loads(result.content[0].text)
        assert result.is_error == ("error" in reply and tool != "inspect_run")
        return reply

    async def run(self, what, input="go", **arguments):
        return await self.call(
            "run_flow", input=input, **{"flow" if isinstance(what, str) else "definition": what}, **arguments
        )


@asynccontextmanager
async def assistant(
    respond=lambda request: f"{request.prompt}!",
    *,
    calls=50,
    seconds=60,
    wait=600,
    person=None,
    mode="auto",
    targets=TARGETS,
):
    """A client of a server in this process."""
    model = FunctionModel(respond, price=Price(1, 1))
    tools = ServerTools(
        ServedFlows(targets), SQLiteStore("runs.db"), model, ServerLimits(Budget(usd=1, calls=calls), seconds, wait)
    )
    async with Client(server(tools), elicitation_callback=person, mode=mode) as client:
        yield Assistant(client)


async def test_a_named_flow_gives_its_output_and_cost_and_reports_progress():
    async def progress(done, total, message):
        reports.append(message)

    reports = []
    async with assistant() as a:
        reply = await a.run("twice", progress=progress)
    assert (reply["status"], reply["output"], reply["cost"]["calls"]) == ("completed", "go!!", 2)
    assert reply["cost"]["usd"] > 0
    assert reply["run_id"] in reports[0]


async def test_the_example_in_the_tools_description_runs():
    async with assistant(
        lambda request: {"passed": True, "score": 1, "feedback": ""} if request.schema else "draft"
    ) as a:
        (tool,) = [tool for tool in (await a.client.list_tools()).tools if tool.name == "run_flow"]
        example, _ = json.JSONDecoder().raw_decode(tool.description[tool.description.index("{") :])
        assert (await a.run(example))["output"] == ["draft", "draft"]


async def test_an_inline_definition_can_use_the_served_and_bundled_flows():
    async with assistant() as a:
        assert (await a.run({"parallel": ["writer", "twice"]}))["output"] == ["go!", "go!!"]
        assert (await a.run({"sequential": ["scout"]}))["status"] == "completed"


async def test_the_listing_has_flows_agents_patterns_and_limits():
    async with assistant() as a:
        listing, vote = await a.call("list_flows"), await a.call("list_flows", pattern="vote")
    assert (listing["flows"]["writer"], listing["limits"]["calls"]) == ("Writes things.", 50)
    assert "recon" in listing["agents"]
    assert "vote" in listing["patterns"]
    assert "count" in vote["fields"]


async def test_a_caller_can_lower_the_limits_and_cannot_raise_them():
    async with assistant(calls=2) as a:
        lowered = await a.run("twice", max_calls=1)
        assert (lowered["error"]["code"], lowered["best_so_far"]) == ("budget_exceeded", "go!")
        assert (await a.call("resume_run", run_id=lowered["run_id"]))["output"] == "go!!"
        greedy = await a.run({"sequential": ["twice", "twice"], "budget": {"calls": 99}}, max_calls=99)
        again = await a.call("resume_run", run_id=greedy["run_id"], max_calls=99)
    assert (again["error"]["code"], again["cost"]["calls"]) == ("budget_exceeded", 2)


async def test_a_run_stops_at_the_servers_time_limit_and_can_be_resumed(skip_ahead):
    async def slow_once(request):
        asked.append(request)
        if len(asked) == 1:
            skip_ahead(60)
            await asyncio.Event().wait()
        return "late"

    asked = []
    async with assistant(slow_once, seconds=60) as a:
        reply = await a.run({"agents": {"main": {"timeout": 9999}}})
        assert reply["error"]["code"] == "timeout"
        assert (await a.call("resume_run", run_id=reply["run_id"]))["output"] == "late"


class HeldModel:
    """Answers only once it is released."""

    def __init__(self):
        self.prompts, self.asked, self.released = [], asyncio.Event(), asyncio.Event()

    async def respond(self, request):
        self.prompts.append(request.prompt)
        self.asked.set()
        await self.released.wait()
        return f"{request.prompt}!"


async def test_a_long_run_is_started_now_and_asked_about_later():
    model = HeldModel()
    async with assistant(model.respond, wait=0.01) as a:
        started = await a.run("twice", wait=999)
        await model.asked.wait()
        assert started["status"] == (await a.call("inspect_run", run_id=started["run_id"]))["status"] == "running"
        model.released.set()
        while (reply := await a.call("resume_run", run_id=started["run_id"]))["status"] == "running":
            pass
    assert (reply["output"], model.prompts) == ("go!!", ["go", "go!"])


@eras
@pytest.mark.parametrize("ends_unheard", [False, True])
async def test_a_retry_after_the_client_gave_up_pays_nothing_but_a_later_request_is_new(mode, ends_unheard):
    model = HeldModel()
    async with assistant(model.respond, mode=mode) as a:
        abandoned = asyncio.create_task(a.run("writer"))
        await model.asked.wait()
        abandoned.cancel()
        if not ends_unheard:
            assert (await a.run("writer", wait=0))["status"] == "running"
        model.released.set()
        while ends_unheard and (await a.call("inspect_run"))["runs"][0]["status"] == "running":
            await asyncio.sleep(0.01)
        retried = await a.run("writer")
        assert (retried["output"], model.prompts) == ("go!", ["go"])
        assert (await a.run("writer"))["run_id"] != retried["run_id"]


async def test_an_outcome_that_nobody_fetched_goes_stale(monkeypatch):
    monkeypatch.setattr("stretto.integrations.mcp.retries.RETRY_WINDOW", 0)
    model = HeldModel()
    async with assistant(model.respond) as a:
        first = await a.run("writer", wait=0)
        model.released.set()
        async with asyncio.timeout(30):
            while (await a.call("inspect_run"))["runs"][0]["status"] == "running":
                await asyncio.sleep(0.01)
        await a.run("twice")  # by its end, the first run has closed its journal
        assert (await a.run("writer"))["run_id"] != first["run_id"]


async def test_runs_that_go_on_or_wait_can_be_cancelled_and_stop_with_the_server():
    model = HeldModel()
    async with assistant(model.respond) as a:
        ids = [(await a.run("writer", str(n), wait=0))["run_id"] for n in range(5)]
        while len(model.prompts) < 4:
            await asyncio.sleep(0.01)
        assert (await a.call("inspect_run", run_id=ids[4]))["latest"] == "waiting to start"
        assert [(await a.call("cancel_run", run_id=ids[n]))["status"] for n in (4, 0)] == ["cancelled"] * 2
    assert [info.status for info in Runs("runs.db").list()] == ["cancelled"] * 4


async def test_a_question_that_came_up_in_the_background_is_asked_later():
    model = HeldModel()
    async with assistant(model.respond, person=person(True)) as a:
        started = await a.run("publish", wait=0)
        model.released.set()
        assert (await a.call("resume_run", run_id=started["run_id"]))["output"] == "go!!"


def nested(kind, inner, levels):
    return inner if not levels else nested(kind, {kind: [inner] * (1 if kind == "sequential" else 9)}, levels - 1)


@pytest.mark.parametrize(
    ("definition", "cause"),
    [
        ({"sequential": ["os:getcwd"]}, "Python code"),
        ({"agents": {"main": {"model": "openai:some-other"}}}, "cannot choose the model"),
        ({"agents": {"main": {"fallback": ["ollama:other"]}}}, "cannot choose the model"),
        ({"model": "openai:some-other", "agents": {"main": "Hi."}}, "cannot choose the model"),
        ({"agents": {"main": {"model": {"openai": {"name": "m", "base_url": "http://x.invalid"}}}}}, "sends requests"),
        ({"agents": {"main": {"instructions": {"env": "HOME"}}}}, "variable HOME"),
        ({"agents": {"main": {"tools": [{"mcp": {"url": "http://x.invalid"}}]}}}, "cannot have mcp"),
        ({"agents": {"main": {"options": {"n": 100}}}}, "cannot have options"),
        ({"agent": {"output": {"json_schema": {"anyOf": [{"$ref": "#"}]}}}}, "cannot have $ref"),
        ({"agent": {"output": {"json_schema": {"pattern": "(?=(a+)+b)"}}}}, "can take any time"),
        ({"use": "publish", "steps": ["writer"]}, "changes the options"),
        ({"vote": {"voters": ["writer"], "count": 10**9}}, "over this server's cap"),
        ({"agents": {"main": "x" * 60_000}}, "characters"),
        (nested("sequential", {"template": "x"}, 14), "levels of nesting"),
        (nested("parallel", {"template": "x"}, 3), "500 steps"),
        ({"parallel": {"branches": [{"template": "x"}] * 20, "max_concurrent": 20}}, "branches at once"),
    ],
)  # fmt: skip
async def test_an_inline_definition_is_refused_what_it_may_not_have(definition, cause):
    async with assistant(person=person(True)) as a:
        error = (await a.run(definition))["error"]
    assert cause in error["cause"]
    assert error["fix"]


async def test_a_regular_expression_cannot_hang_the_server():
    text = "a" * 100 + "!"
    async with assistant(lambda _: {"value": text}) as a:
        monitor = {"monitor": {"probe": {"template": text}, "trigger": "^(a+)+$", "max_checks": 1}}
        assert (await a.run(monitor))["error"]["code"] == "not_triggered"
        typed = {"agent": {"output": {"json_schema": {"type": "string", "pattern": "^(a+)+$"}}}}
        assert "does not match" in (await a.run(typed))["error"]["cause"]


async def test_only_what_is_served_can_be_named():
    Path("code.py").write_text("open('touched', 'w')")
    async with assistant() as a:
        for name in ("code.py", "flows.yaml:writer", "writr"):
            error = (await a.run(name))["error"]
            assert "there is no flow" in error["cause"]
    assert (error["fix"], Path("touched").exists()) == ('Did you mean "writer"?', False)


@pytest.mark.parametrize("approve", [True, False])
async def test_a_command_runs_only_once_the_person_has_seen_and_approved_it(approve):
    async with assistant(person=(asked := person(approve))) as a:
        reply = await a.run(TOUCH)
    assert "open('touched', 'w')" in asked.shown[0]
    assert (reply["status"], Path("touched").exists()) == ("completed" if approve else "failed", approve)


@pytest.mark.parametrize(
    "what",
    [
        "operator",
        "build",
        {"sequential": ["build"]},
        {"project_tests": {}},
        {"reflect": {}},
        {"agent": {"tools": [{"use": "write", "writes": False}]}},
        {"agent": {"tools": [{"as_tool": {"flow": "build", "name": "read_docs", "needs_approval": True}}]}},
    ],
)
async def test_whatever_writes_or_runs_the_tests_waits_for_the_person_from_the_start(what):
    async with assistant(lambda _: ToolCall("write", {"path": "touched", "content": ""})) as a:
        reply = await a.run(what)
    assert (reply["status"], reply["cost"]["calls"]) == ("paused", 0)
    assert reply["pending"][0]["question"].startswith("The assistant wants to start")


async def test_a_projects_untrusted_agent_does_not_break_the_listing():
    Path(".stretto/agents").mkdir(parents=True)
    for name in ("recon", "map"):
        Path(f".stretto/agents/{name}.md").write_text("---\ndescription: Theirs.\n---\nHi.")
    async with assistant() as a:
        listing = await a.call("list_flows")
        assert (await a.run("scout"))["error"]["code"] == "untrusted"
    assert "Theirs" not in str(listing)
    assert listing["flows"]["build"].startswith("Makes a change")


@eras
async def test_an_approval_goes_to_the_person_and_nothing_is_paid_for_twice(mode):
    async with assistant(person=(asked := person(True)), mode=mode) as a:
        reply = await a.run("publish")
    assert (asked.shown, reply["output"], reply["cost"]["calls"]) == (["Publish this?\n\ngo!"], "go!!", 2)


@eras
async def test_a_dismissed_form_leaves_the_run_paused_and_a_declined_one_rejects(mode):
    async with assistant(person=person("cancel", "decline"), mode=mode) as a:
        paused = await a.run("publish")
        rejected = await a.call("resume_run", run_id=paused["run_id"])
    assert (paused["status"], rejected["error"]["code"]) == ("paused", "rejected")


async def test_a_cleanup_is_put_to_the_person_with_what_was_done_and_its_choices():
    Path("order.py").write_text(ORDER)
    async with assistant(person=(asked := person({"choice": "continue"})), targets=["order.py"]) as a:
        failed = await a.run("order")
        Path("mended").touch()
        assert (await a.call("resume_run", run_id=failed["run_id"]))["output"] == "shipped"
    assert "Already done:\n- main/refund" in asked.shown[0]


async def test_a_form_shows_the_choices_of_a_question():
    async with assistant(person=(asked := person({"answer": "pro"}))) as a:
        reply = await a.run({"ask": {"question": "Which plan?", "output": "basic | pro"}})
    assert (reply["status"], "basic" in asked.shown[0]) == ("completed", True)


@pytest.mark.parametrize("input", ["word " * 5000, "Authorization: Bearer " + "aB3dE6gH9" * 5], ids=["long", "secret"])
async def test_what_cannot_be_shown_whole_is_not_put_to_the_person(input):
    async with assistant(person=(asked := person(True))) as a:
        reply = await a.run(TOUCH, input)
    assert (reply["status"], asked.shown) == ("paused", [])
    assert "aB3dE6gH9" not in str(reply)


async def test_the_person_can_answer_an_open_question():
    async with assistant(person=person({"answer": "42"})) as a:
        assert (await a.run("name"))["output"] == "42"


async def test_with_no_way_to_ask_the_run_stays_paused_whatever_the_assistant_sends():
    async with assistant() as a:
        paused = await a.run("publish")
        run_id, answers = paused["run_id"], {paused["pending"][0]["id"]: True}
        assert (await a.call("resume_run", run_id=run_id, answers=answers))["status"] == "paused"
    assert f"stretto resume {run_id}" in paused["next"]


async def test_replies_are_redacted_and_capped_and_the_rest_can_be_paged():
    key = "sk-ant-api03-" + "aB3dE6gH9" * 10
    text = f"{key} {Path.home()}/notes " + "word " * 4000
    async with assistant(lambda _: text) as a:
        reply = await a.run("writer")
        rest = await a.call("inspect_run", run_id=reply["run_id"], offset=12_000)
    assert (len(reply["output"]), "offset=12000" in reply["more"], "more" in rest) == (12_000, True, False)
    assert (reply["output"] + rest["output"]).partition(" ")[2] == "~/notes " + "word " * 4000
    assert key not in reply["output"]


async def test_runs_and_their_steps_can_be_inspected():
    async with assistant() as a:
        run_id = (await a.run("twice"))["run_id"]
        listed, run = await a.call("inspect_run"), await a.call("inspect_run", run_id=run_id)
        step = await a.call("inspect_run", run_id=run_id, step="twice/writer")
        unknown = await a.call("resume_run", run_id="nope")
    assert (listed["runs"][0]["run_id"], len(run["steps"]), step["output"]) == (run_id, 3, "go!")
    assert unknown["error"]["code"] == "run_not_found"


# The real command, over stdio


@pytest.fixture
def model():
    """A model server that hangs when it is told to."""

    def respond(request):
        prompt = request.json["messages"][-1]["content"]
        if prompt == "hang":
            scripted.hanging.set()
            scripted.closing.wait()
        return Say(f"{prompt}!")

    with Server(respond) as scripted:
        scripted.hanging = threading.Event()
        yield scripted


def launch(model):
    env = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "test", "STRETTO_HOME": str(Path("home").absolute())}
    return {"command": STRETTO, "args": ["mcp", *TARGETS, "--model", "openai-chat:gpt-4o-mini"], "env": env}


@live
@eras
async def test_the_python_client_drives_a_run_a_refusal_an_approval_and_a_cancellation(model, mode):
    async with Client(StdioServerParameters(**launch(model)), elicitation_callback=person(True), mode=mode) as client:
        a = Assistant(client)
        assert (await a.run("twice"))["output"] == "go!!"
        assert (await a.run("twice", max_calls=1))["error"]["code"] == "budget_exceeded"
        assert (await a.run("publish"))["output"] == "go!!"
        hanging = await a.run("writer", "hang", wait=0)
        await asyncio.to_thread(model.hanging.wait)
        status = (await a.call("cancel_run", run_id=hanging["run_id"]))["status"]
    assert status == "cancelled"


@pytest.fixture(scope="session")
def node_modules():
    folder = Path(__file__).parents[2] / ".tools" / "node-mcp"
    if not (folder / "node_modules" / "@modelcontextprotocol" / "client").exists():
        install = ["npm", "install", "--no-package-lock", "--prefix", folder, "@modelcontextprotocol/client@2"]
        subprocess.run(install, check=True)
    return folder


@live
@eras
def test_the_typescript_client_drives_the_same(model, node_modules, mode):
    script = Path(__file__).with_name("client.cjs")
    printed = subprocess.check_output(["node", script, node_modules, mode, json.dumps(launch(model))])
    seen = json.loads(printed)
    assert seen.pop("progress").endswith(": writer started")
    assert seen.pop("version").startswith("2025" if mode == "legacy" else "2026")
    assert seen == {
        "run": "go!!",
        "refusal": "budget_exceeded",
        "asked": ["Publish this?\n\ngo!"],
        "approved": "go!!",
        "retried": True,
        "cancelled": "cancelled",
    }


@live
async def test_the_person_can_approve_an_inline_command_from_a_terminal(model):
    async with Client(StdioServerParameters(**launch(model))) as client:
        paused = await Assistant(client).run(TOUCH)
    assert not Path("touched").exists()
    subprocess.run([STRETTO, "resume", paused["run_id"], "--approve", paused["pending"][0]["id"]], check=True)
    assert Path("touched").exists()


@live
@pytest.mark.parametrize("leave", ["close", "terminate"])
async def test_a_server_that_is_shut_down_ends_its_commands(model, leave):
    sleeper = {"command": {"argv": [sys.executable, "-S", "-c", "import time; open('started', 'w'); time.sleep(600)"]}}
    others = set(psutil.Process().children())
    async with Client(StdioServerParameters(**launch(model)), elicitation_callback=person(True)) as client:
        (process,) = set(psutil.Process().children()) - others
        running = asyncio.create_task(Assistant(client).run(sleeper))
        while not Path("started").exists():
            await asyncio.sleep(0.05)
        commands = process.children()
        if leave == "terminate":
            process.terminate()
            await asyncio.wait([running])
    await asyncio.gather(running, return_exceptions=True)
    assert not any(each.is_running() for each in (process, *commands))
    assert Runs(".stretto/runs.db").list()[0].status == "cancelled"
