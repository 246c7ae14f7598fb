"""The viewer in Chromium. Any script error or refusal by the page's security policy fails a test."""

import asyncio
import re
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from stretto import (
    Agent,
    Approval,
    Dag,
    Debate,
    Each,
    Goal,
    GoalNode,
    Node,
    Parallel,
    Reflect,
    Runs,
    Sequential,
    Vote,
    step,
)
from stretto.observe import Viewer
from stretto.testing import FunctionModel

pytestmark = pytest.mark.live
expect.set_options(timeout=20_000)
MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script><b>bold</b>"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    problems = []
    with browser.new_page(viewport={"width": 1400, "height": 900}) as page:
        page.on("pageerror", problems.append)
        page.on("console", lambda message: "Security Policy" in message.text and problems.append(message.text))
        yield page
    assert not problems


@pytest.fixture
def visit(page, store):
    with ExitStack() as stack:
        yield lambda fragment="", flows=(): page.goto(stack.enter_context(Viewer(store, flows)).url + fragment)


def stretto(*arguments, cwd):
    return subprocess.run(
        [sys.executable, "-m", "stretto", *map(str, arguments)], cwd=cwd, capture_output=True, text=True
    )


@contextmanager
def stretto_ui(*arguments, cwd):
    command = [sys.executable, "-m", "stretto", "ui", *map(str, arguments)]
    with subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


def test_a_run_is_found_opened_and_inspected(page, visit, pipeline, agent, store):
    pipeline.run_sync("wasm", store=store, metadata={"label": "blog"})
    agent("other").run_sync("x", store=store)
    visit()
    expect(page.get_by_role("option")).to_have_count(2)
    page.get_by_role("searchbox").fill("BLOG")
    page.get_by_role("option").click()
    expect(page.locator(".node.is-paused")).to_contain_text("approval")
    expect(page.locator(".absent")).to_contain_text("publisher")
    page.locator(".graph").get_by_role("link", name="researcher").click()
    shown = ["wasm", 'lookup({"query": "wasm"})', "facts on wasm", "found it"]
    expect(page.locator(".message .value")).to_have_text(shown)
    expect(page.locator(".step dd")).to_contain_text(["2", "220", "$0.000280"])
    page.reload()
    expect(page.locator(".step h2")).to_have_text("researcher")


def test_the_keyboard_reaches_a_run_and_its_steps(page, visit, pipeline, store):
    pipeline.run_sync("wasm", store=store)
    visit()
    expect(page.get_by_role("option")).to_have_count(1)
    for key in ("/", "Tab", "Tab", "Tab", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".step h2")).to_have_text("pipeline")
    page.get_by_role("link", name="timeline").press("Enter")
    tree = page.get_by_role("tree")
    tree.press("ArrowDown")
    expect(page.locator(".step h2")).to_have_text("both")
    tree.press("ArrowLeft")
    expect(page.get_by_role("treeitem")).to_have_count(3)


def test_the_timeline_marks_the_critical_path(page, visit, agent, store):
    quick_done = asyncio.Event()

    async def outlast(request):
        await quick_done.wait()
        await asyncio.sleep(0.2)
        return "done"

    slow, quick = Agent("a", model=FunctionModel(outlast)), agent("b", lambda _: quick_done.set() or "done")
    nodes = {"slow": slow, "quick": quick, "join": Node(agent("c"), deps=["slow", "quick"])}
    Dag(nodes).run_sync("x", store=store, run_id="one")
    visit("#run=one&view=timeline")
    page.get_by_label("Critical path only").check()
    expect(page.locator(".lane-name")).to_have_text(["dag", "slow", "join"])


def test_a_live_run_is_followed_to_its_end(page, visit, agent, store):
    gate = threading.Event()

    @step
    async def wait(text: str) -> str:
        await asyncio.to_thread(gate.wait, 60)
        return text

    visit()
    with ThreadPoolExecutor() as pool:
        pool.submit(Sequential([wait, agent("closer", "the end")]).run_sync, "x", store=store)
        page.get_by_role("option").click()
        expect(page.locator(".node.is-running")).to_contain_text("wait")
        gate.set()
        expect(page.locator(".node.is-completed")).to_have_count(2)
        expect(page.locator(".step")).to_contain_text("the end")


def test_approving_continues_the_run_and_records_who(page, visit, pipeline, store):
    pipeline.run_sync("wasm", store=store, run_id="one")
    visit("#run=one", [pipeline])
    page.get_by_role("link", name="Answer in the inbox").click()
    page.get_by_label("Answering as").fill("editor")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".outcome .pill")).to_have_text("Completed")
    page.locator(".outcome a").click()
    page.locator(".graph").get_by_role("link", name="approval").click()
    expect(page.locator(".step")).to_contain_text("Yes from editor")
    assert Runs(store).steps("one").output == "published"


def test_rejecting_fails_the_run_with_the_reason(page, visit, pipeline, store):
    pipeline.run_sync("wasm", store=store, run_id="one")
    visit("#inbox", [pipeline])
    page.get_by_label("Reason").fill("too long")
    page.get_by_role("button", name="Reject").click()
    expect(page.locator(".outcome .pill")).to_have_text("Failed")
    assert "too long" in Runs(store).info("one").error["message"]


def test_the_inbox_says_when_it_cannot_continue_a_run(page, visit, pipeline, store):
    pipeline.run_sync("wasm", store=store)
    visit("#inbox")
    expect(page.locator(".question")).to_contain_text("cannot be continued from here")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)


FLOWS = """
from pathlib import Path
from stretto import Approval, Sequential

def save(text: str) -> int:
    return Path("saved.txt").write_text(text, "utf-8")

main = Sequential([Approval("Save this?"), save])

if __name__ == "__main__":
    main.run_sync("from python", store="runs.db")
"""


def test_a_run_of_the_command_continues_in_its_own_folder_with_an_edit(page, store, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "flows.py").write_text(FLOWS)
    assert stretto("run", "flows.py", "a draft", "--store", store, cwd=project).returncode == 3
    with stretto_ui("--store", store, cwd=tmp_path) as url:
        page.goto(f"{url}#inbox")
        page.get_by_role("button", name="Edit").click()
        page.get_by_label("Your value").fill("@édited\n--twice")
        page.get_by_role("button", name="Approve the edit").click()
        expect(page.locator(".outcome .pill")).to_have_text("Completed")
    assert (project / "saved.txt").read_text("utf-8") == "@édited\n--twice"


def test_a_run_from_python_continues_once_its_file_is_named(page, store, tmp_path):
    (tmp_path / "flows.py").write_text(FLOWS)
    subprocess.run([sys.executable, "flows.py"], cwd=tmp_path, check=True)
    with stretto_ui("flows.py", "--store", store, cwd=tmp_path) as url:
        page.goto(f"{url}#inbox")
        page.get_by_role("button", name="Approve").click()
        expect(page.locator(".outcome .pill")).to_have_text("Completed")
    assert (tmp_path / "saved.txt").read_text() == "from python"


def test_two_runs_are_compared_word_by_word(page, visit, agent, store):
    for colour in ("red", "blue"):
        agent("painter", f"a {colour} door").run_sync("x", store=store)
    visit()
    for row in range(2):
        page.get_by_role("checkbox").nth(row).check()
    page.get_by_role("link", name="Compare").click()
    expect(page.locator("del")).to_have_text("red")
    expect(page.locator("ins")).to_have_text("blue")


def test_decisions_are_drawn(page, visit, agent, store):
    scores = iter([0.4, 0.9])
    critic = agent("critic", lambda _: f'{{"passed": true, "score": {next(scores)}, "feedback": "More."}}')
    judge = agent("judge", '{"winner": "con", "score": 0.7}')
    nodes = {"plan": GoalNode(agent("plan"), produces=["plan"], requires=["task"])}
    patterns = [
        Reflect(agent("writer"), critic, threshold=0.8),
        Vote([agent("a", "yes"), agent("b", "no"), agent("c", "yes")], all_at_once=True),
        Debate([agent("pro", "Do."), agent("con", "Do not.")], judge, max_rounds=1),
        Goal(nodes, when="plan"),
    ]
    Parallel(patterns).run_sync("x", store=store, run_id="one")
    visit("#run=one&view=decisions")
    expect(page.get_by_role("img", name="By round: 0.4, 0.9")).to_be_visible()
    expect(page.locator(".tally")).to_have_text(["yes2", "no1"])
    expect(page.locator(".debate tr")).to_have_text(["Round 1", "pro·", "con0.7"])
    expect(page.get_by_role("img", name="By round: 100%")).to_be_visible()


def test_a_decision_that_cannot_be_loaded_says_so(page, visit, agent, store):
    Reflect(agent("writer"), check=bool).run_sync("x", store=store, run_id="one")
    page.route("**/api/step?*", lambda route: route.abort())
    visit("#run=one&view=decisions")
    expect(page.locator(".decision-cards")).to_contain_text("The viewer has stopped")


def test_markup_from_a_model_is_shown_as_text(page, visit, agent, store):
    chain = Sequential([agent(MARKUP, MARKUP), Approval(MARKUP)], name="chain")
    chain.run_sync(MARKUP, store=store, run_id="one", metadata={"label": MARKUP})
    chain.run_sync("other", store=store, run_id="two")
    visit()
    for fragment in ("#", "#run=one", "#inbox", "#compare=one&with=two"):
        page.goto(page.url.partition("#")[0] + fragment)
        page.reload()
        expect(page.locator("main")).to_contain_text("<b>bold</b>")
        expect(page.locator("main").locator("img, script, b")).to_have_count(0)
        expect(page).to_have_title(re.compile("Stretto$"))


def test_a_long_run_keeps_only_the_rows_in_sight(page, visit, agent, store):
    Each(agent("worker")).run_sync([*range(1000)], store=store, run_id="one")
    visit("#run=one")
    page.get_by_role("link", name="977 more").click()
    page.get_by_role("tree").press("End")
    expect(page.locator(".step h2")).to_contain_text(re.compile("999|1000"))
    assert 10 < page.get_by_role("treeitem").count() < 60


def test_the_theme_follows_the_system_until_it_is_switched(page, visit):
    page.emulate_media(color_scheme="dark")
    visit()
    expect(page.locator(".top")).to_have_css("background-color", "rgb(22, 24, 31)")
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    expect(page.locator(".top")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_a_shared_file_works_by_itself(page, agent, store, tmp_path):
    Sequential([agent("writer", f"é {MARKUP}")]).run_sync("wasm", store=store, run_id="one")
    (file := tmp_path / "run.html").write_text(stretto("show", "one", "--html", "--store", store, cwd=tmp_path).stdout)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    page.locator(".graph").get_by_role("link", name="writer").click()
    expect(page.locator(".from-assistant .value")).to_have_text(f"é {MARKUP}")
    assert requests == [file.as_uri()]
