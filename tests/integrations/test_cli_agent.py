"""A command-line agent as a flow."""

import asyncio
import json
import subprocess
import sys

import psutil
import pytest

from stretto import Budget, BudgetExceeded, DefinitionError, FlowTimeout, MemoryStore, Sequential, definitions, flow
from stretto.core import configure
from stretto.errors import LimitExceeded, StepFailed
from stretto.integrations import CLIAgent
from stretto.models import Price


def program(code, **options):
    return CLIAgent([sys.executable, "-S", "-c", f"import json, os, sys, time\n{code}"], **options)


async def test_the_task_goes_in_on_stdin_and_only_stdout_is_the_answer():
    agent = program("print(sys.stdin.read().upper()); print('log ' * 2_000_000, file=sys.stderr)")
    result = await agent.run("fix $(it)")
    assert (result.output, result.usage.calls, result.usage.usd) == ("FIX $(IT)", 1, None)


async def test_the_directory_the_depth_and_the_time_left_are_passed_down(tmp_path):
    agent = program("print(json.dumps([os.getcwd(), os.environ['STRETTO_DEPTH'], os.environ['STRETTO_TIMEOUT']]))")

    @flow(timeout=60)
    async def outer(task):
        configure(cwd=str(tmp_path))
        return json.loads(await agent(task))

    cwd, depth, seconds = await outer("go")
    assert (cwd, depth) == (str(tmp_path), "2")
    assert 0 < int(seconds) <= 60


async def test_it_gets_only_the_keys_that_it_is_given(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "one")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "two")
    code = "print(os.getenv('OPENAI_API_KEY'), os.getenv('ANTHROPIC_API_KEY'))"
    assert await program(code, env={"ANTHROPIC_API_KEY": "${ANTHROPIC_API_KEY}"})("go") == "None two"


async def test_a_failure_shows_its_message_and_is_not_repeated_unasked():
    agent, store = program("sys.exit('not signed in')"), MemoryStore()
    with pytest.raises(StepFailed, match="status 1: not signed in"):
        await agent.run("go", store=store, run_id="r")
    (question,) = (await agent.resume("r", store=store)).pending
    assert (
        await agent.resume("r", store=store, answers={question.id: {"approved": True, "value": "done"}})
    ).output == "done"


@pytest.mark.live
async def test_a_timeout_ends_the_program(tmp_path, skip_ahead):
    (pid := tmp_path / "pid").touch()
    code = "print(os.getpid(), file=open('pid', 'w'), flush=True); time.sleep(600)"
    handle = program(code, cwd=str(tmp_path), timeout=100).start("go")
    while not pid.read_text():
        await asyncio.sleep(0.02)
    skip_ahead(100)
    with pytest.raises(FlowTimeout):
        await handle.result()
    assert not psutil.pid_exists(int(pid.read_text()))


async def test_an_answer_is_never_cut_silently():
    with pytest.raises(LimitExceeded, match="printed more than"):
        await program("print('x' * 5_000_000)")("go")


async def test_a_budget_counts_its_runs_and_a_money_cap_needs_a_price():
    with pytest.raises(DefinitionError, match="no known price"):
        await program("print(1)").run("go", budget=Budget(usd=1))
    free = program("print(1)", price=Price(0, 0))
    with pytest.raises(BudgetExceeded) as raised:
        await Sequential([free, free]).run("go", budget=Budget(usd=1, calls=1))
    assert raised.value.result.best == "1"


@pytest.mark.live
async def test_two_of_them_write_in_their_own_worktrees_from_a_flow_file(tmp_path):
    def git(*arguments):
        return subprocess.check_output(["git", "-C", tmp_path, *arguments], text=True)

    git("init", "-q")
    git("-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-q", "--allow-empty", "-m", "Begin")
    writers = [{"cli_agent": {"argv": program(f"open({n!r}, 'w').write(input())").argv, "name": n}} for n in "ab"]
    tree = definitions.from_data({"worktree": {"writers": writers, "repo": str(tmp_path)}}, trusted=True)
    branch = await tree("the task")
    assert git("ls-tree", "--name-only", branch).split() == ["a", "b"]
    assert "the task" in git("show", f"{branch}:a")
    assert not (tmp_path / "a").exists()


def test_a_command_line_as_one_string_is_refused():
    with pytest.raises(DefinitionError, match="list of arguments"):
        CLIAgent("claude -p")
