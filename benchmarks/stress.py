"""Kill runs at random moments, in several processes that share one store, and check what the journal promises.

    python benchmarks/stress.py [--kills 1000] [--processes 8]

Each run writes a line to a trace when a call starts, and another when the flow has been given its result. A call must
never start after its result was given, a side effect must happen once, and the output must be right.
"""

import argparse
import asyncio
import multiprocessing
import os
import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from stretto import Agent, Answer, Each, Runs, SQLiteStore, flow, step
from stretto.testing import FunctionModel

LANES, ROUNDS = 4, 10
CONTEXT = multiprocessing.get_context("fork")


def attempt(folder, run_id, started):
    trace = Path(folder, f"{run_id}.trace")
    descriptor = os.open(trace, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def note(event, call):
        os.write(descriptor, f"{event} {call}\n".encode())

    async def work(call):
        note("start", call)
        await asyncio.sleep(random.random() * 0.004)
        return call.upper()

    thinker, send = Agent("thinker", model=FunctionModel(lambda request: work(request.prompt))), step(work)

    async def call(flow, name):
        output = await flow(name)
        note("given", name)
        return output

    @flow
    async def lane(number):
        pairs = ((call(thinker, f"think{number}.{n}"), call(send, f"send{number}.{n}")) for n in range(ROUNDS))
        return [await asyncio.gather(*pair) for pair in pairs]

    async def investigate(question):
        happened = f"start {question.value}\n" in trace.read_text()
        return Answer(value=question.value.upper()) if happened else "retry"

    store = SQLiteStore(f"{folder}/runs.db")
    started.send(None)
    result = Each(lane).run_sync([*range(LANES)], store=store, run_id=run_id, on_question=investigate)
    assert result.output == [[[f"THINK{i}.{n}", f"SEND{i}.{n}"] for n in range(ROUNDS)] for i in range(LANES)]


def check(trace):
    given, starts = set(), Counter()
    for event, call in map(str.split, trace.read_text().splitlines()):
        if event == "start":
            assert call not in given, f"{trace.stem}: {call} ran again after its result was used"
            starts[call] += 1
        else:
            given.add(call)
    assert len(given) == len(starts) == 2 * LANES * ROUNDS, f"{trace.stem}: a call was lost"
    assert all(count == 1 for call, count in starts.items() if call.startswith("send")), f"{trace.stem}: sent twice"


def torment(folder, worker, kills):
    """Finish runs one after another until they have been killed `kills` times. Returns how many there were."""
    runs = 0
    while kills:
        run_id, runs = f"run{worker}.{runs}", runs + 1
        while True:
            ready, started = CONTEXT.Pipe(duplex=False)
            process = CONTEXT.Process(target=attempt, args=(folder, run_id, started))
            process.start()
            ready.poll(60)
            process.join(random.uniform(0, 0.3) if kills else None)
            process.kill()
            process.join()
            if process.exitcode == 0:
                break
            assert process.exitcode < 0, f"{run_id} failed by itself"
            kills -= 1
        check(Path(folder, f"{run_id}.trace"))
    return runs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--processes", type=int, default=8)
    options = parser.parse_args()
    shares = [len(range(n, options.kills, options.processes)) for n in range(options.processes)]
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(options.processes) as pool:
        runs = sum(pool.map(torment, [folder] * len(shares), range(len(shares)), shares))
        assert len(Runs(f"{folder}/runs.db").list(status="completed")) == runs
    print(f"{options.kills} kills over {runs} runs in {time.monotonic() - began:.0f} s: nothing lost or repeated")
