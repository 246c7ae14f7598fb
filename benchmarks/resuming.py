"""What it takes to resume a run after a long `Each`: CPU time and peak memory, in a fresh process.

python benchmarks/resuming.py [ITEMS]
"""

import json
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from stretto import Agent, Approval, Each, Sequential, flow, step
from stretto.testing import FunctionModel

SAMPLES = 3

writer = Agent("writer", model=FunctionModel(lambda request: f"An answer to {request.prompt}"))


@step
async def save(text: str) -> str:
    return f"Saved {text}"


@flow
async def write(text: str) -> str:
    return await writer(text)


ITEMS = {
    "an agent": writer,
    "a step": save,
    "an agent and then a step": writer >> save,
    "a self-contained `@flow` with an agent": write.replace(self_contained=True),
    "any other `@flow` with an agent": write,
}


def pipeline(item):
    return Sequential([Each(ITEMS[item]), Approval()])


def pause(item, store, count):
    paused = pipeline(item).run_sync([f"item {number}." for number in range(int(count))], store=store, run_id="run")
    return paused.pending[0].id


def finish(item, store, count, question):
    began = time.process_time()
    result = pipeline(item).resume_sync("run", store=store, answers={question: True})
    seconds = time.process_time() - began
    assert len(result.output) == int(count) and result.output[-1].endswith(f"item {int(count) - 1}.")
    unit = 1 if sys.platform == "darwin" else 1024
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def in_a_fresh_process(function, *arguments):
    command = [sys.executable, __file__, function.__name__, *arguments]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main(count="100000"):
    print("| Each item is | CPU | Peak memory |\n|---|--:|--:|")
    for item in ITEMS:
        with tempfile.TemporaryDirectory() as folder:
            store = Path(folder, "runs.db")
            question = in_a_fresh_process(pause, item, store, count)
            samples = []
            for number in range(SAMPLES):
                copy = shutil.copy(store, Path(folder, f"{number}.db"))
                samples.append(in_a_fresh_process(finish, item, copy, count, question))
        seconds, megabytes = map(statistics.median, zip(*samples, strict=True))
        print(f"| {item} | {seconds:.1f} s | {megabytes:.0f} MB |")


if __name__ == "__main__":
    phases = {"pause": pause, "finish": finish}
    if sys.argv[1:] and sys.argv[1] in phases:
        print(json.dumps(phases[sys.argv[1]](*sys.argv[2:])))
    else:
        main(*sys.argv[1:])
