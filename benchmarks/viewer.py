"""How long the viewer takes to open a large store and a large run: python benchmarks/viewer.py [SIZE]

Each figure runs from asking Chromium for the page until the rows are drawn, on a viewer that has read nothing yet.
"""

import asyncio
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from stretto import Agent, Each
from stretto.models import Price
from stretto.observe import Viewer
from stretto.testing import FunctionModel

REPEATS = 5


async def fill(folder: Path, size: int) -> None:
    agent = Agent("writer", model=FunctionModel(lambda request: f"On {request.prompt}: " * 10, price=Price(1, 4)))
    await Each(agent).run([f"topic {n}" for n in range(size)], store=folder / "run.db", run_id="large")
    for start in range(0, size, 200):
        numbers = range(start, min(start + 200, size))
        await asyncio.gather(*(agent.run(f"topic {n}", store=folder / "store.db") for n in numbers))


def seconds_to_open(browser: Browser, store: Path, fragment: str, row: str) -> float:
    with Viewer(store) as viewer, browser.new_page() as page:
        page.goto(viewer.url + fragment, wait_until="commit")
        drawn = "row => document.querySelector(row) && performance.now()"
        return page.wait_for_function(drawn, arg=row, timeout=120_000).json_value() / 1000


def main(size: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        asyncio.run(fill(folder := Path(name), size))
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            for title, store, fragment, row in (
                (f"list of {size:,} runs", "store.db", "", "[role=option]"),
                (f"graph of {size:,} steps", "run.db", "#run=large", ".node"),
                (f"timeline of {size:,} steps", "run.db", "#run=large&view=timeline", "[role=treeitem]"),
            ):
                began = time.process_time()
                times = [seconds_to_open(browser, folder / store, fragment, row) for _ in range(REPEATS)]
                cpu = (time.process_time() - began) / REPEATS
                print(f"{title}: median {statistics.median(times):.2f} s, most {max(times):.2f} s, CPU {cpu:.2f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
