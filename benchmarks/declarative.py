"""Our own time in large goals and long conversations, on SQLite, with work and a model that answer at once.

python benchmarks/declarative.py [SIZE]
"""

import asyncio
import itertools
import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from stretto import Agent, Goal, GoalNode, State, StateMachine
from stretto.testing import FunctionModel


async def timed(work):
    """Milliseconds of CPU and of the clock."""
    cpu, clock = time.process_time(), time.perf_counter()
    await work
    return 1000 * (time.process_time() - cpu), 1000 * (time.perf_counter() - clock)


async def goal(size, store):
    async def add_one(number):
        return number + 1

    nodes = {f"n{i}": GoalNode(add_one, requires=[f"f{i}"], produces=[f"f{i + 1}"]) for i in range(size)}
    cpu, clock = await timed(Goal(nodes, f"f{size} == {size}").run(0, store=store))
    print(f"a chain of {size} nodes, each step: {cpu / size:.2f} ms of CPU, {clock / size:.2f} ms in all")


async def conversation(size, store):
    numbers = itertools.count(1)

    def reply(request):
        return {"reply": f"I have noted point {next(numbers)}. Is there anything else?", "event": "continue"}

    turns = iter(range(1, size))

    async def write(question):
        return (turn := next(turns, None)) and f"This is message number {turn}, about my order."

    helper = Agent("helper", model=FunctionModel(reply), instructions="Help the customer.")
    chat = State(helper, {"resolved": "end"}, wait=True)
    machine = StateMachine({"chat": chat}, terminal=["end"], max_turns=size + 100)
    await machine.run("Hello.", run_id="chat", store=store, on_question=write)
    cpu, clock = zip(*[await timed(machine.send("chat", "And more.", store=store)) for _ in range(11)], strict=True)
    for what, times in ("of CPU", cpu), ("in all", clock):
        print(f"a turn after {size}: median {statistics.median(times):.0f} ms {what}, worst of 11 {max(times):.0f} ms")


if __name__ == "__main__":
    for measure in conversation, goal:
        with TemporaryDirectory() as folder:
            asyncio.run(measure(int(sys.argv[1]) if sys.argv[1:] else 1000, Path(folder, "runs.db")))
