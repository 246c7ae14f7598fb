"""How long each of the viewer's pages takes to open, at a usual size and at ten times that.

    python benchmarks/viewer.py [PAGE ...]

A figure runs from asking Chromium for the page until it is drawn, on a viewer that has read nothing yet. The CPU time
is the server's and the page's together. The exit status is 1 if that grows much faster than the size.
"""

import asyncio
import shutil
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from playwright.sync_api import sync_playwright

from stretto import Agent, Approval, Each, Loop, Reflect
from stretto.models import Price
from stretto.observe import Viewer, html_page
from stretto.testing import FunctionModel, ToolCall

REPEATS = 5
MOST_GROWTH = 20  # twice the size's, for noise; quadratic growth would be 100
writer = Agent("writer", model=FunctionModel(lambda request: f"On {request.prompt}: " * 10, price=Price(1, 4)))


def topics(n, word="topic"):
    return [f"{word} {i}" for i in range(n)]


async def many_runs(flow, n, store):
    for start in range(0, n, 200):
        await asyncio.gather(*(flow.run(topic, store=store) for topic in topics(n)[start : start + 200]))


async def finished_runs(n, store):
    await many_runs(writer, n, store)


async def paused_runs(n, store):
    await many_runs(Approval(), n, store)


async def wide_runs(n, store):
    await Each(writer).run(topics(n), store=store, run_id="run")
    await Each(writer).run(topics(n, "subject"), store=store, run_id="other")


async def decisions(n, store):
    await Each(Reflect(writer, check=bool)).run(topics(n), store=store, run_id="run")


async def tool_calls(n, store):
    async def double(number: int) -> int:
        return 2 * number

    turns = iter([*(ToolCall("double", {"number": i}) for i in range(n)), "Done."])
    agent = Agent("agent", model=FunctionModel(lambda request: next(turns)), tools=[double], max_steps=n + 1)
    await agent.run("Go.", store=store, run_id="run")


async def resumes(n, store):
    flow, answers = Loop(Approval(), until=f"iteration == {n}", max_iterations=n), None
    while pending := (await flow.run("Go.", store=store, run_id="run", answers=answers)).pending:
        answers = {pending[0].id: True}


class Page(NamedTuple):
    size: int
    unit: str
    fill: object
    fragment: str | None
    """`None` stands for the file that `stretto show --html` writes, whose writing is included."""
    drawn: str


PAGES = {
    "runs": Page(1000, "runs", finished_runs, "", "[role=option]"),
    "inbox": Page(1000, "questions", paused_runs, "#inbox", ".question"),
    "graph": Page(1000, "agent calls", wide_runs, "#run=run", ".node"),
    "timeline": Page(1000, "agent calls", wide_runs, "#run=run&view=timeline", "[role=treeitem]"),
    "compare": Page(1000, "agent calls", wide_runs, "#compare=run&with=other", ".difference"),
    "shared": Page(1000, "agent calls", wide_runs, None, ".node"),
    "decisions": Page(300, "reflections", decisions, "#run=run&view=decisions", ".decision-cards .rounds"),
    "step": Page(100, "tool calls", tool_calls, "#run=run", ".message"),
    "pauses": Page(50, "resumes", resumes, "#run=run&view=timeline", "[role=treeitem]"),
}


def opening(browser, page, store):
    """The seconds that it takes, on the clock and of CPU."""
    with Viewer(store) as viewer, browser.new_page() as tab:
        devtools = tab.context.new_cdp_session(tab)
        devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
        began, used = time.perf_counter(), time.process_time()
        if page.fragment is None:
            (file := store.with_suffix(".html")).write_text(html_page(store, "run"))
        tab.goto(file.as_uri() if page.fragment is None else viewer.url + page.fragment, wait_until="commit")
        tab.wait_for_function("row => !!document.querySelector(row)?.offsetHeight", arg=page.drawn, timeout=120_000)
        seconds, cpu = time.perf_counter() - began, time.process_time() - used
        metrics = {metric["name"]: metric["value"] for metric in devtools.send("Performance.getMetrics")["metrics"]}
        return seconds, cpu + metrics["TaskDuration"]


def main(names):
    if unknown := set(names) - set(PAGES):
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from: {', '.join(PAGES)}.")
    with TemporaryDirectory() as folder:
        stores, growths = {}, []
        for page in map(PAGES.get, names):
            for n in (page.size, 10 * page.size):
                stores[page.fill, n] = store = Path(folder, f"{page.fill.__name__}-{n}.db")
                if not store.exists():
                    asyncio.run(page.fill(n, store))
        print("| Page | Usual size | Seconds | At 10x | CPU seconds | At 10x | Growth |\n|---|--:|--:|--:|--:|--:|--:|")
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            for name in names:
                page, seconds, cpu = PAGES[name], [], []
                for n in (page.size, 10 * page.size):
                    samples = [opening(browser, page, stores[page.fill, n]) for _ in range(REPEATS)]
                    seconds.append(median(sample[0] for sample in samples))
                    cpu.append(median(sample[1] for sample in samples))
                growths.append(cpu[1] / cpu[0])
                figures = " | ".join(f"{figure:.2f}" for figure in seconds + cpu)
                print(f"| {name} | {page.size:,} {page.unit} | {figures} | {growths[-1]:.1f}x |", flush=True)
    return max(growths) <= MOST_GROWTH


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:] or list(PAGES)) else 1)
