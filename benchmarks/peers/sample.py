"""One sample, in a process of its own: sample.py PEER[@VARIANT] WORKLOAD SIZE URL. It prints its figures, by unit.

`with_PEER.py` has a function for each kind of flow, which builds it and returns an async function of its input.
Building is not timed, nor is a small first pass that lets lazy imports happen. Every answer is checked.
"""

import asyncio
import gc
import json
import os
import resource
import sys
import time
from functools import partial
from importlib import import_module

import task

OUTPUT_BYTES = 2048  # of a durable step
CALLERS = 100


def check(what, got, expected):
    if got != expected:
        raise AssertionError(f"{what}: got {got!r:.200}, expected {expected!r:.200}")


async def timed(start):
    gc.collect()
    wall, cpu = time.perf_counter(), time.process_time()
    output = await start()
    return output, time.perf_counter() - wall, time.process_time() - cpu


async def chain(build, size, url):
    for count in (3, size):
        run = build("chain", model := task.Model(), count)
        output, wall, _ = await timed(partial(run, "0"))
        check("the output and the calls", (output, model.calls), (str(count), count))
    return {"µs": wall / size * 1e6}


async def _fan_out(build, size, model_for):
    for count in (3, size):
        run = build("fanout", model := model_for(count), count)
        outputs, wall, _ = await timed(partial(run, "0"))
        check("the outputs and the calls", (list(outputs), model.calls), (["1"] * count, count))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"s": wall, "MB": peak / 1e6}


async def fanout(build, size, url):
    return await _fan_out(build, size, lambda count: task.after(0.05))


async def crowd(build, size, url):
    """As with a model that takes seconds, no agent has its answer until all of them have asked."""

    def model_for(count):
        everyone = asyncio.Event()

        async def wait():
            if model.calls == count:
                everyone.set()
            await everyone.wait()

        model = task.Model(wait)
        return model

    return await _fan_out(build, size, model_for)


async def dag(build, size, url):
    side = range(task.SIDE)
    for _ in range(2):
        lanes = [[task.after(task.SLOW if i == j else task.QUICK) for j in side] for i in side]
        outputs, wall, _ = await timed(partial(build("dag", lanes), "0"))
        check("the outputs", list(outputs), [str(task.SIDE)] * task.SIDE)
        check("the calls", {model.calls for lane in lanes for model in lane}, {1})
    return {"%": (wall / (task.SLOW + task.QUICK * (task.SIDE - 1)) - 1) * 100}


async def durable(build, size, url):
    from tempfile import TemporaryDirectory

    def on_disk():
        return sum(entry.stat().st_size for entry in os.scandir(folder))

    async def audit():
        if model.calls == count:
            check("earlier outputs are on disk before the last step", on_disk() >= (count - 2) * OUTPUT_BYTES, True)

    for count in (3, size):
        with TemporaryDirectory(dir=".") as folder:
            run = build("durable", model := task.Model(audit, OUTPUT_BYTES), count, f"{folder}/runs.db")
            output, wall, _ = await timed(partial(run, "0"))
            check("the output and the calls", (task.number(output), model.calls), (count, count))
            disk = on_disk()
    return {"ms": wall / size * 1e3, "MB": disk / 1e6}


async def _cpu_of_each(call, size, case, callers=CALLERS):
    """The CPU seconds of one call among many at once. `case` gives a number's input and its right output."""

    async def caller(cases):
        for input, expected in cases:
            check("the output", await call(input), expected)

    async def batch(cases):
        await asyncio.gather(*(caller(cases) for _ in range(callers)))

    await batch(map(case, range(size, size + callers)))  # this opens the connections too
    _, _, cpu = await timed(partial(batch, iter([case(seed) for seed in range(size)])))
    return cpu / size


async def http(build, size, url):
    cpu = await _cpu_of_each(build("caller", url, 1), size, lambda seed: (str(seed), str(seed + 1)))
    return {"µs": cpu * 1e6}


async def start(build, size, url):
    check("the output", await build("caller", url, 1)("1"), "2")
    return {"ms": (time.time() - float(os.environ["SPAWNED_AT"])) * 1e3}


async def stream(build, size, url):
    cpu = await _cpu_of_each(build("streamer", url), size, lambda seed: (str(seed), task.tokens(seed)), callers=size)
    return {"µs": cpu / task.TOKENS * 1e6}


async def tools(build, size, url):
    def case(seed):
        steps = [seed + turn + 1 for turn in range(task.TOOL_TURNS)]
        return str(seed), task.report_type()(total=steps[-1], steps=steps, summary="I added one each time.")

    return {"ms": await _cpu_of_each(build("tool_user", url), size, case) * 1e3}


async def prompt(build, size, url):
    def case(seed):
        return task.document(seed), task.checksum(task.document(seed))

    return {"ms": await _cpu_of_each(build("caller", url, 1), size, case) * 1e3}


async def handoff(build, size, url):
    def case(seed):
        return f"Write {seed}", task.checksum(task.document(seed))

    return {"ms": await _cpu_of_each(build("caller", url, 2), size, case) * 1e3}


async def main(entrant, workload, size, url):
    name, _, variant = entrant.partition("@")
    peer = import_module(f"with_{name}")

    def build(kind, *arguments):
        return getattr(peer, kind)(*arguments, *[variant] * bool(variant))

    print(json.dumps(await globals()[workload](build, int(size), url)), flush=True)
    os._exit(0)  # teardown is not measured, and some peers take seconds over it


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
