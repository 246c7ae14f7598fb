"""Measure Stretto beside the best of its peers, on Linux or macOS. Use a quiet machine.

    python benchmarks/compare.py [MEASURE ...]

Each library is installed in an environment of its own, and each sample is a fresh process. A figure is the median of
the samples, which take turns. The workloads are in peers/sample.py, and each library's code is beside it. chart.py
draws the JSON that this writes.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
ENVIRONMENTS = HERE.parent / ".tools/bench"
MACHINE = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
SDK = "openai[aiohttp]"
# For each library, its name and its packages. The version reported is that of the first.
LIBRARIES = {
    "stretto": ("Stretto", "stretto"),
    "agent_framework": ("Agent Framework", "agent-framework-core", "agent-framework-openai", SDK),
    "agno": ("Agno", "agno", SDK),
    "langgraph": ("LangGraph", "langgraph", "langgraph-checkpoint-sqlite"),
    "llama_workflows": ("LlamaIndex", "llama-index-workflows"),
}
NO_TELEMETRY = {
    "AGENT_FRAMEWORK_FEATURE_MASK_DISABLED": "true",
    "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "ENABLE_INSTRUMENTATION": "false",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
}


class Measure(NamedTuple):
    title: str
    workload: str
    size: int
    unit: str
    rivals: tuple[str, ...]
    times: float | None = None
    """The goal, as how many times lower than the best rival's our figure is to be."""
    limit: float | None = None
    """Or the goal as a figure to stay under."""


# The rivals are those that did best, each in its fastest form. At the last four measures, LangGraph, Pydantic AI and
# the OpenAI Agents SDK were tried too and took more CPU than these two, though the SDK ties for second at streaming.
LEAN = "agent_framework", "agno"
GRAPHS = "langgraph", "llama_workflows"  # pydantic-graph and Google ADK were slower
SQLITE = "langgraph@nodes", "langgraph@loop"
MEASURES = {
    "step": Measure("Overhead of an agent step", "chain", 1000, "µs", LEAN, times=4),
    "fanout": Measure("10,000 agents at once", "fanout", 10_000, "s", LEAN, times=3),
    "memory": Measure("Their peak memory, with a 50 ms model", "fanout", 10_000, "MB", LEAN, times=2),
    "crowd": Measure("Their peak memory, all in flight", "crowd", 10_000, "MB", LEAN, times=2),
    "dag": Measure("Uneven DAG, over its critical path", "dag", 64, "%", GRAPHS, limit=5),
    "durable": Measure("A synced durable step", "durable", 1000, "ms", SQLITE, times=3),
    "disk": Measure("1,000 durable steps on disk", "durable", 1000, "MB", SQLITE, limit=5.5),
    "http": Measure("CPU for a call over HTTP", "http", 2000, "µs", LEAN, times=4),
    "start": Measure("Process start to first reply", "start", 1, "ms", tuple(f"{p}@default" for p in LEAN), times=2),
    "stream": Measure("CPU a token, with 200 streams", "stream", 200, "µs", LEAN, times=2),
    "tools": Measure("CPU for 3 tool calls and a typed output", "tools", 300, "ms", LEAN, times=2),
    "prompt": Measure("CPU for a 100 KB prompt", "prompt", 500, "ms", LEAN, times=2),
    "handoff": Measure("CPU to pass 100 KB between two agents", "handoff", 300, "ms", LEAN, times=2),
}


def library(entrant):
    return entrant.partition("@")[0]


def python_of(entrant):
    return ENVIRONMENTS / library(entrant) / "bin/python"


def uv(*arguments):
    return subprocess.run([sys.executable, "-m", "uv", *arguments], check=True, stdout=subprocess.PIPE).stdout


def install(name):
    """Bring a library's environment up to date, and give its name and version."""
    title, *packages = LIBRARIES[name]
    print(f"Installing {title}", file=sys.stderr)
    wanted = ["--reinstall-package", name, HERE.parent] if name == "stretto" else packages
    uv("venv", "--quiet", "--allow-existing", "--python", sys.executable, ENVIRONMENTS / name)
    uv("pip", "install", "--quiet", "--upgrade", "--compile-bytecode", "--python", python_of(name), *wanted)
    listed = json.loads(uv("pip", "list", "--quiet", "--format=json", "--python", python_of(name)))
    return title, next(package["version"] for package in listed if package["name"] == packages[0])


@contextmanager
def model_server():
    with subprocess.Popen([sys.executable, HERE / "peers/server.py"], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def sample(entrant, measure, url):
    command = [python_of(entrant), HERE / "peers/sample.py", entrant, measure.workload, str(measure.size), url]
    # The system's temporary folder may be in memory, where a sync is free.
    with TemporaryDirectory(dir=ENVIRONMENTS) as home:
        variables = {"PATH": os.defpath, "HOME": home, "SPAWNED_AT": repr(time.time()), **NO_TELEMETRY}
        done = subprocess.run(command, env=variables, cwd=home, capture_output=True, text=True, timeout=300)
    if done.returncode:
        sys.exit(f"{done.stderr[-2000:]}\n{entrant} failed at {measure.workload}.")
    return json.loads(done.stdout.splitlines()[-1])


def judge(measure, rounds, installed):
    scores = {entrant: median(samples[entrant][measure.unit] for samples in rounds) for entrant in rounds[0]}
    rival = min(measure.rivals, key=scores.get)
    ours, best = scores["stretto"], scores[rival]
    return {
        "title": measure.title,
        "unit": measure.unit,
        "stretto": ours,
        "best": best,
        "peer": installed[library(rival)][0],
        "ratio": best / ours,
        "goal": f"{measure.times}x" if measure.times else f"under {measure.limit} {measure.unit}",
        "met": best / ours >= measure.times if measure.times else ours < measure.limit,
        "samples": {entrant: [samples[entrant][measure.unit] for samples in rounds] for entrant in scores},
        "versions": dict(installed[library(entrant)] for entrant in scores),
        "machine": MACHINE,
    }


def shown(figure, unit):
    return f"{figure:,.{0 if figure >= 100 else 1 if figure >= 10 else 2}f} {unit}"


def table_row(row):
    ours, best = shown(row["stretto"], row["unit"]), shown(row["best"], row["unit"])
    cells = row["title"], ours, f"{best} ({row['peer']})", f"{row['ratio']:.2f}x", row["goal"]
    return f"| {' | '.join(cells)} | {'met' if row['met'] else 'missed'} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"by default all of: {', '.join(MEASURES)}")
    parser.add_argument("--samples", type=int, default=3, choices=range(1, 100), metavar="N", help="default: 3")
    parser.add_argument("--json", type=Path, default=HERE / "results.json", help="its other measures are kept")
    options = parser.parse_args()
    if unknown := set(options.measures) - {*MEASURES}:
        parser.error(f"unknown measure {', '.join(unknown)}; choose from {', '.join(MEASURES)}")
    measures = {name: MEASURES[name] for name in options.measures or MEASURES}
    rows = json.loads(options.json.read_bytes()) if options.json.exists() else {}
    rivals = {library(rival) for measure in measures.values() for rival in measure.rivals}
    installed = {name: install(name) for name in ("stretto", *sorted(rivals))}

    print("\n| Measure | Stretto | Best peer | Ratio | Goal | |\n|---|--:|--:|--:|---|---|")
    taken = {}
    with model_server() as url:
        for name, measure in measures.items():
            if measure.workload not in taken:
                taken[measure.workload] = [
                    {entrant: sample(entrant, measure, url) for entrant in ("stretto", *measure.rivals)}
                    for _ in range(options.samples)
                ]
            rows[name] = row = judge(measure, taken[measure.workload], installed)
            options.json.write_text(json.dumps({key: rows[key] for key in MEASURES if key in rows}, indent=1) + "\n")
            print(table_row(row), flush=True)
    print(f"\n{MACHINE}. {', '.join(map(' '.join, installed.values()))}.")


if __name__ == "__main__":
    main()
