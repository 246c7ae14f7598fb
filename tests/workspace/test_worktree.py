import asyncio
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from stretto import Agent, Approval, Command, ModelError, Parallel, Review, Runs, StrettoError, Worktree, flow
from stretto.errors import BadInput
from stretto.testing import FunctionModel, ScriptedModel, ToolCall, replay
from stretto.workspace import TOOLS, Finding, NotIntegrated, ProjectTests, Report
from stretto.workspace.folder import DRAFT

pytestmark = pytest.mark.live  # each test starts git about a hundred times
BOTH = Command(["grep", "-qx", "red blue", "colour.txt"])


def writer(name, files, then=lambda: "done"):
    def answer(request):
        if request.messages[-1].role == "tool":
            return then()
        return [ToolCall("write", {"path": path, "content": content}) for path, content in files.items()]

    return Agent(name, model=FunctionModel(answer), tools=[TOOLS["write"]])


red, blue = writer("red", {"colour.txt": "red\n"}), writer("blue", {"colour.txt": "blue\n", "b.txt": "b\n"})
mixer = writer("mixer", {"colour.txt": "red blue\n"})


@pytest.fixture
def project(repo):
    """Whatever a test does, the checkout ends as it began."""
    repo.commit({"colour.txt": "grey\n"})
    head = repo.git("rev-parse", "HEAD")
    yield repo
    assert (repo.git("branch", "--show-current"), repo.git("rev-parse", "HEAD")) == ("main", head)
    assert (repo.git("status", "--porcelain", "-uno"), Path("colour.txt").read_text()) == ("", "grey\n")


async def failure(worktree, match):
    with pytest.raises(NotIntegrated, match=match) as caught:
        await worktree.run("Paint it.")
    return caught.value.result


def folder(branch):
    return Path(os.environ["STRETTO_HOME"], "worktrees", branch.removeprefix("stretto/").replace("/", "-"))


async def test_conflicting_edits_end_in_one_checked_branch_with_both_histories(project):
    project.git("config", "core.hooksPath", str(Path(project.script("pre-commit")).parent))
    result = await Worktree([red, blue], integrator=mixer, check=BOTH).run("Paint it.")
    assert (result.output, result.verified, result.outputs) == (result.branch, True, {"red": "done", "blue": "done"})
    assert project.git("show", f"{result.branch}:colour.txt") == "red blue"
    assert set(result.branches.values()) < set(project.git("branch", "--merged", result.branch).split())
    assert len(project.git("worktree", "list").splitlines()) == 1 and not project.ran


async def test_a_dirty_tree_is_refused_before_anything_is_made(project):
    project.put({"colour.txt": "mine\n"})
    with pytest.raises(BadInput, match=r"uncommitted changes.*colour\.txt"):
        await Worktree([red]).run("Paint it.")
    assert project.git("branch") == "* main"
    assert (await Worktree([red], allow_dirty=True).run("Paint it.")).verified is None
    assert Path("colour.txt").read_text() == "mine\n"
    project.git("restore", ".")


async def test_a_missing_ref_or_repository_is_named(project, tmp_path):
    with pytest.raises(BadInput, match='no commit "develop"'):
        await Worktree([red], base="develop").run("Paint it.")
    with pytest.raises(BadInput, match="git cannot use"):
        await Worktree([red], repo=tmp_path).run("Paint it.")


def failing_once():
    left = [ModelError("down")]

    def then():
        if left:
            raise left.pop()
        return "done"

    return Worktree([red, writer("shaky", {"s.txt": "s\n"}, then)])


async def test_a_failed_writer_loses_no_work_and_goes_on_after_resume(project):
    worktree = failing_once()
    result = await failure(worktree, "shaky failed: down")
    assert project.git("show", f"{result.branches['red']}:colour.txt", f"{result.branches['shaky']}:s.txt") == "red\ns"
    resumed = await worktree.resume(result.run_id)
    assert project.git("show", f"{resumed.branch}:colour.txt", f"{resumed.branch}:s.txt") == "red\ns"
    assert resumed.usage.calls == 5


async def test_resume_refuses_if_a_recorded_commit_is_gone(project):
    worktree = failing_once()
    result = await failure(worktree, "down")
    project.git("update-ref", f"refs/heads/{result.branches['red']}", "main")
    with pytest.raises(NotIntegrated, match=r"recorded commit \w+ is gone"):
        await worktree.resume(result.run_id)


async def test_a_lost_commit_is_noticed_before_any_model_call_and_the_fix_restores_it(project):
    worktree = failing_once()
    result = await failure(worktree, "down")
    project.git("-C", str(folder(result.branches["red"])), "reset", "--hard", "main")
    with pytest.raises(NotIntegrated, match="is gone") as caught:
        await worktree.resume(result.run_id)
    assert caught.value.result.usage.calls == result.usage.calls
    subprocess.run(re.search(r"\((.*)\)", caught.value.fix)[1], shell=True, check=True)
    assert project.git("show", f"{(await worktree.resume(result.run_id)).branch}:colour.txt") == "red"


async def test_a_commit_lost_during_a_pause_is_noticed_before_any_model_call(project, tmp_path):
    worktree = Worktree({"red": red, "blue": Approval() >> writer("blue", {"b.txt": "b"})})
    paused = await worktree.run("Paint it.", store=tmp_path / "runs.db")
    Runs(tmp_path / "runs.db").export(paused.run_id, tmp_path / "run.jsonl")
    project.git("-C", str(folder(paused.branches["red"])), "reset", "--hard", "main")
    with pytest.raises(NotIntegrated, match="is gone") as caught:
        await worktree.resume(paused.run_id, store=tmp_path / "runs.db", answers={paused.pending[0].id: True})
    assert caught.value.result.usage.calls == paused.usage.calls
    assert (await replay(worktree, tmp_path / "run.jsonl")).status == "paused"


async def test_a_worktree_is_kept_if_it_has_work_that_git_ignores(project):
    project.put({".git/info/exclude": "docs/\n__pycache__/\nlocal.cfg\n"})
    writers = [writer("author", {"docs/guide.md": "Guide."}), writer("coder", {"__pycache__/a": "", "a.py": ""})]
    result = await Worktree(writers, setup=Command(["touch", "local.cfg"])).run("Write it.")
    assert (folder(result.branches["author"]) / "docs/guide.md").read_text() == "Guide."
    assert sum(warning.endswith("in no commit: docs/") for warning in result.warnings) == 1
    assert not folder(result.branches["coder"]).exists()


async def test_what_the_user_edits_while_the_run_waits_is_not_removed(project):
    worktree = Worktree([red], reviewer=Approval("Good?") >> (lambda _: {"passed": True}))
    paused = await worktree.run("Paint it.")
    (folder(paused.branch) / "colour.txt").write_text("crimson")
    result = await worktree.resume(paused.run_id, answers={paused.pending[0].id: True})
    assert (folder(result.branch) / "colour.txt").read_text() == "crimson"
    assert result.warnings[0].endswith("in no commit: colour.txt")


async def test_a_failed_check_keeps_the_branch_and_takes_the_users_mending(project):
    worktree = Worktree([red], check=Command(["sh", "-c", "touch litter; grep -q blue colour.txt || ! echo no blue"]))
    result = await failure(worktree, "(?s)failed its check.*no blue")
    assert project.git("show", f"{result.branch}:colour.txt") == "red"
    (folder(result.branch) / "colour.txt").write_text("blue\n")
    resumed = await worktree.resume(result.run_id)
    assert (resumed.verified, resumed.usage.calls) == (True, 2)
    assert project.git("ls-tree", "--name-only", resumed.branch) == "colour.txt"
    assert project.git("show", f"{resumed.branch}:colour.txt") == "blue"


async def test_resuming_with_another_check_repeats_none_of_the_writers_work(project):
    calls = [ToolCall("read", {"path": "colour.txt"}), ToolCall("write", {"path": "colour.txt", "content": "red"})]
    painter = Agent("painter", model=ScriptedModel([*calls, "done"]), tools=[TOOLS["read"], TOOLS["write"]])
    result = await failure(Worktree([painter], check=Command(["false"])), "failed its check")
    mended = Worktree([painter], check=Command(["true"]))
    resumed = await mended.resume(result.run_id, allow_changes=True)
    assert (resumed.verified, resumed.usage.calls) == (True, 3)


@pytest.mark.parametrize("integrator", [None, writer("idle", {"x.txt": ""})])
async def test_a_conflict_is_never_committed_and_the_user_can_resolve_it(project, integrator):
    worktree = Worktree([red, blue], integrator=integrator, check=BOTH)
    result = await failure(worktree, r"left a conflict in colour\.txt")
    assert project.git("show", f"{result.branch}:colour.txt") == "red"
    (folder(result.branch) / "colour.txt").write_text("red blue\n")
    project.git("-C", str(folder(result.branch)), "add", "colour.txt")
    assert (await worktree.resume(result.run_id)).verified


async def test_a_binary_conflict_is_left_to_the_user(project):
    writers = [Command(["sh", "-c", f"printf '{letter}\\0' > logo"], name=letter) for letter in "ab"]
    await failure(Worktree(writers, integrator=mixer), "conflict in logo")


@pytest.mark.parametrize("attribute", ["-merge", "conflict-marker-size=32"])
async def test_a_conflict_without_the_usual_markers_is_not_taken_for_resolved(project, attribute):
    project.put({".git/info/attributes": f"colour.txt {attribute}\n"})
    await failure(Worktree([red, blue], integrator=writer("idle", {"x.txt": ""})), "conflict in colour")
    assert (await Worktree([red, blue], integrator=mixer, check=BOTH).run("Paint it.")).verified


async def test_a_reviews_findings_are_fixed_on_the_commit_that_was_reviewed(project):
    project.git("switch", "-c", "feature")
    project.commit({"new.txt": "new\n"})
    project.git("switch", "main")
    answer = {"findings": [{"file": "new.txt", "line": 1, "problem": "No colour."}], "reviewed": ["new.txt"]}
    result = await (Review() >> Worktree(red)).run("main..feature", model=FunctionModel(lambda _: answer))
    assert project.git("show", f"{result.output}:new.txt", f"{result.output}:colour.txt") == "new\nred"


async def test_a_reviewer_sees_the_diff_and_can_refuse(project):
    def critic(diff):
        return {"passed": "+blue" in diff, "feedback": "Not blue."}

    await failure(Worktree([red], reviewer=critic), "did not pass its review: Not blue")
    assert (await Worktree([blue], reviewer=critic).run("Paint it.")).verified


async def test_a_function_can_be_the_check(project):
    await failure(Worktree([red], check=lambda folder: Path(folder, "colour.txt").read_text()), "its check: red")


async def test_a_review_can_be_the_reviewer(project):
    model = FunctionModel(lambda _: {"findings": [], "reviewed": ["colour.txt"]})
    assert (await Worktree([red], reviewer=Review()).run("Paint it.", model=model)).verified


async def test_what_setup_makes_is_there_but_not_committed(project):
    setup, check = Command(["touch", "local.cfg"]), Command(["test", "-f", "local.cfg"])
    result = await Worktree([check >> red], setup=setup, check=check).run("Paint it.")
    assert project.git("ls-tree", "--name-only", result.branch) == "colour.txt"


async def test_the_repository_may_itself_be_a_linked_worktree(project, tmp_path):
    project.git("worktree", "add", "--detach", str(tmp_path / "my trée"))
    result = await Worktree([red], repo=tmp_path / "my trée").run("Paint it.")
    assert project.git("show", f"{result.branch}:colour.txt") == "red"
    assert len(project.git("worktree", "list").splitlines()) == 2


FINDINGS = [Finding("a b.py", 1, "One."), Finding("c.py", 1, "Two."), Finding("a b.py", 2, "Three.")]


@pytest.mark.parametrize(
    ("several", "input", "tasks"),
    [
        (False, ["x", "y"], ["x", "y"]),
        (False, Report("FINDINGS", "main", "main", findings=FINDINGS), [2, 1]),
        (False, Report("CLEAN", "main", "main"), []),
        (True, "x", ["x", "x"]),
        (True, ["x", "y"], ["x", "y"]),
        (True, {"back": "y", "front": "x"}, ["x", "y"]),
    ],
)
async def test_tasks_come_from_the_input(project, several, input, tasks):
    @flow
    async def echo(task):
        return task if isinstance(task, str) else len(task["findings"])

    result = await Worktree({"front": echo, "back": echo} if several else echo).run(input)
    assert list(result.outputs.values()) == tasks
    assert sum("changed nothing" in warning for warning in result.warnings) == len(tasks)


async def test_the_users_own_lock_in_the_integration_worktree_is_left_alone(project):
    worktree = Worktree([red], check=Command(["grep", "-q", "purple", "colour.txt"]))
    result = await failure(worktree, "failed its check")
    (folder(result.branch) / "colour.txt").write_text("purple\n")
    (lock := Path(".git/worktrees", folder(result.branch).name, "index.lock")).touch()
    with pytest.raises(StrettoError, match=r"index\.lock"):
        await worktree.resume(result.run_id)
    lock.unlink()
    assert (await worktree.resume(result.run_id)).verified


@pytest.mark.parametrize(
    ("command", "why"),
    [("worktree move . ../mine", "moved"), ("worktree lock .", "locked"), ("switch --detach", "left")],
)
async def test_a_worktree_that_the_user_has_taken_over_is_kept(project, command, why):
    worktree = Worktree([red], check=Approval())
    paused = await worktree.run("Paint it.")
    project.git("-C", str(folder(paused.branches["red"])), *command.replace("..", str(project.path.parent)).split())
    [warning] = (await worktree.resume(paused.run_id, on_question=lambda _: True)).warnings
    assert why in warning and len(project.git("worktree", "list").splitlines()) == 2


@pytest.mark.parametrize("name", ["colour.txt", "new.txt"])
async def test_an_edit_made_while_the_check_waits_for_approval_is_committed_and_checked(project, monkeypatch, name):
    monkeypatch.setenv("STRETTO_CHECK", f"sh -c 'touch litter; grep -q purple {name}'")
    worktree = Worktree([red], check=ProjectTests())
    paused = await worktree.run("Paint it.")
    assert str(folder(paused.branch)) in paused.pending[0].text
    (folder(paused.branch) / name).write_text("purple\n")
    result = await worktree.resume(paused.run_id, on_question=lambda _: True)
    assert (result.verified, project.git("show", f"{result.commit}:{name}")) == (True, "purple")
    assert "litter" not in project.git("ls-tree", "--name-only", result.branch)


@pytest.mark.parametrize("name", ["colour.txt", "new.txt", ".github/new.txt"])
async def test_a_file_that_changed_during_the_check_can_be_got_back(project, name):
    check = Command(["sh", "-c", f"mkdir .github; echo pink > {name}"])
    result = await Worktree([red], check=check).run("Paint it.")
    stash = re.search(r"git stash apply (\w+)", result.warnings[0])[1]
    assert project.git("show", f"{stash}:{name}") == "pink"
    assert project.git("diff", "--name-only", result.branch, result.branches["red"]) == ""


async def test_a_worktree_under_a_flow_that_failed_replays_as_it_was(project):
    async def stop(input):
        await started.wait()
        raise ValueError("no")

    async def hang(input):
        started.set()
        await asyncio.Future()

    @flow
    async def salvage(task):
        result = await Parallel([Worktree([red >> hang]), stop]).attempt(task)
        return [step.name for step in result.steps[0].steps]

    started, chain = asyncio.Event(), salvage >> Approval()
    paused = await chain.run("Paint it.")
    resumed = await chain.resume(paused.run_id, answers={paused.pending[0].id: True})
    assert resumed.output == ["pin", "plant", "confirm", "sequential"]


@pytest.mark.parametrize(
    ("command", "half_done"),
    [
        ("worktree add", 'git "$@"; : > .git/worktrees/$(ls .git/worktrees)/commondir'),
        ("--message Merge", 'git "$@"; git rev-parse HEAD^2 > "$(git rev-parse --git-path MERGE_HEAD)"'),
        ("add --all", f"touch docs/{DRAFT}1"),
        ("add --all", 'touch "$(git rev-parse --git-path index.lock)"'),
        ("add --all", 'touch "$(git rev-parse --git-path "$(git symbolic-ref HEAD).lock")"'),
    ],
)
async def test_what_a_kill_leaves_half_done_is_put_right(project, tmp_path, monkeypatch, command, half_done):
    once = f'case "$*" in *"{command}"*) mkdir {tmp_path}/cut && {{ {half_done}; kill -9 $$; }};; esac'
    (shim := tmp_path / "git").write_text(f'#!/bin/sh\nPATH=${{PATH#*:}}\n{once}\nexec git "$@"')
    shim.chmod(0o755)
    worktree = Worktree([writer("author", {"docs/guide.md": "Guide."})])
    with monkeypatch.context() as patch, pytest.raises(StrettoError) as caught:
        patch.setenv("PATH", str(tmp_path), prepend=":")
        await worktree.run("Paint it.")
    branch = (await worktree.resume(caught.value.result.run_id)).branch
    assert project.git("ls-tree", "-r", "--name-only", branch) == "colour.txt\ndocs/guide.md"
    assert project.git("rev-list", "--count", branch) == "3"
    assert [*Path(".git/worktrees").glob("*"), *folder(branch).parent.glob("*")] == []


KILLED = """
import sys
from stretto import Agent, Command, Worktree
from stretto.testing import FunctionModel, ToolCall
from stretto.workspace import TOOLS

def writer(name, text):
    call = ToolCall("write", {"path": "colour.txt", "content": text})
    return Agent(name, model=FunctionModel(lambda r: call if len(r.messages) == 1 else "done"), tools=[TOOLS["write"]])

check = Command(["grep", "-qx", "red blue", "colour.txt"])
flow = Worktree([writer("red", "red"), writer("blue", "blue")], integrator=writer("mixer", "red blue"), check=check)
result = flow.run_sync("Paint it.", store=sys.argv[1], run_id="run", on_question=lambda _: "retry")
print(result.verified, result.branch, *result.branches.values())
"""


@pytest.mark.timeout(600)
def test_it_survives_being_killed_during_its_git_commands(project, tmp_path):
    shim = tmp_path / "git"
    # Two writers' commands can both count before either reads, so the first to see the moment passed does the killing.
    count = 'echo >> "$COUNT"; [ $(wc -l < "$COUNT") -ge $MOMENT ] && mkdir "$COUNT.killed"'
    shim.write_text(f'#!/bin/sh\n{count} && kill -9 $PPID\nexec {shutil.which("git")} "$@"')
    shim.chmod(0o755)
    for moment in range(1, 200, 5):
        run = [sys.executable, "-c", KILLED, str(tmp_path / f"{moment}.db")]
        dying = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "COUNT": f"{tmp_path}/{moment}", "MOMENT": str(moment)}
        first = subprocess.run(run, env=os.environ | dying, capture_output=True, text=True)
        assert first.returncode in (0, -9), first.stderr
        if first.returncode == 0:
            break
        verified, branch, *own = subprocess.check_output(run, text=True).split()
        assert (verified, project.git("show", f"{branch}:colour.txt")) == ("True", "red blue")
        assert set(own) < set(project.git("branch", "--merged", branch).split())
    assert moment > 50
