"""`merge=` and `extract=` change a pattern's output, and all that depends on it."""

import pytest
from patterns.cast import says

from stretto import Dag, Guarded, MemoryStore, Node, Parallel, Runs, Sequential, pick_best_result


def longest(results):
    return pick_best_result(results, lambda result: len(result.output))


@pytest.mark.parametrize("kind", [Dag, Parallel])
async def test_a_merge_that_picks_a_result_gives_its_output(kind):
    branches = [says("a", "short"), says("b", "the longest"), Node(says("c"), when="false")]
    assert (await kind(branches, merge=longest).run("task")).output == "the longest"


@pytest.mark.parametrize("step", ["counter", "guarded"])
async def test_a_fork_edits_the_output_that_extract_gave(step):
    store = MemoryStore()
    chain = Sequential([Guarded(says("counter", {"value": 3}, output=int, extract=lambda count: "x" * count))])
    await chain.run("task", store=store, run_id="r")
    assert (await chain.resume(Runs(store).fork("r", step, output="yy"), store=store)).output == "yy"
