import itertools
import sys

import pytest
from patterns.cast import DOWN, clock, events, prompts, says, slow

from stretto import Dag, FlowTimeout, MemoryStore, ModelError, Node, concat_results, flow
from stretto.errors import FlowFailed, TooFewSucceeded

pytestmark = pytest.mark.looptime


@flow
async def echo(input):
    return input


def diamond(left, **options):
    nodes = {
        "root": slow("root", 0),
        "left": Node(left, deps=["root"]),
        "right": Node(slow("right", 2), deps=["root"]),
        "join": Node(echo, deps=["left", "right"]),
    }
    return Dag(nodes, **options)


async def test_one_dependency_gives_its_output_and_several_a_mapping():
    assert (await diamond(echo).run("task")).output == {"left": "root", "right": "right"}


async def test_a_node_waits_for_its_own_dependencies_only():
    nodes = {
        "a": slow("a", 1),
        "b": slow("b", 9),
        "c": Node(slow("c", 9), deps=["a"]),
        "d": Node(slow("d", 1), deps=["b"]),
    }
    began = clock()
    assert (await Dag(nodes).run("task")).output == {"c": "c", "d": "d"}
    assert clock() - began == 10


async def test_the_order_of_declaration_changes_nothing():
    nodes = {"a": Node(echo, when="false"), "b": Node(echo, deps=["a"]), "c": echo, "d": Node(echo, deps=["b", "c"])}
    for order in itertools.permutations(nodes):
        result = await Dag({id: nodes[id] for id in order}).run("task")
        assert result.output == {"c": "task"}
        assert result.statuses == {"a": "skipped", "b": "skipped", "c": "completed", "d": "completed"}
        assert tuple(step.name for step in result.steps) == order


async def test_a_node_sees_its_ancestors_and_not_what_merely_ended_earlier():
    def look(context):
        seen = [name.name for name in context.history], "other" in context.outputs, context.outputs["a"]
        return [*seen, context.outputs, context.statuses, context.errors]

    async def copied(input):
        return input

    nodes = {
        "other": echo,
        "a": slow("a", 1),
        "b": Node(echo, deps=["a"]),
        "c": Node(copied, deps=["b"], transform=look),
    }
    seen = (await Dag(nodes).run("task")).output["c"]
    assert seen == [["a", "b"], False, "a", {"a": "a", "b": "a"}, {"a": "completed", "b": "completed"}, {}]


async def test_a_template_reads_an_ancestor_by_id():
    nodes = {"a": says("a", "{{ input }}"), "b": Node(echo, deps=["a"], transform="{{ input }}: {{ outputs.a }}")}
    assert (await Dag(nodes).run("task")).output == "task: {{ input }}"


async def test_priority_decides_who_gets_a_free_slot():
    order = []
    agents = {name: slow(name, 1, lambda _, name=name: order.append(name) or name) for name in "abc"}
    await Dag([agents["a"], agents["b"], Node(agents["c"], priority=10)], max_concurrent=1).run("task")
    assert order == ["c", "a", "b"]


async def test_a_merge_function_gets_every_result_and_a_merge_flow_the_leaves():
    nodes = {"a": slow("a", 2), "b": Node(slow("b", 1), deps=["a"]), "c": slow("c", 1)}
    assert (await Dag(nodes, merge=concat_results).run("task")).output == "a\n\nb\n\nc"
    assert (await Dag(nodes, merge=echo).run("task")).output == {"b": "b", "c": "c"}


async def test_a_failure_cancels_the_rest_and_resume_finishes():
    dag, store = diamond(says("left", DOWN, "left")), MemoryStore()
    with pytest.raises(ModelError) as raised:
        await dag.run("task", store=store, run_id="r")
    result = raised.value.result
    assert result.statuses == {"root": "completed", "left": "failed", "right": "cancelled", "join": "pending"}
    assert DOWN in result.errors["left"]
    assert (await dag.resume("r", store=store)).output == {"left": "left", "right": "right"}
    assert len(prompts(dag.nodes["root"].flow)) == 1


async def test_skip_downstream_skips_all_below_a_failure_and_keeps_the_rest():
    nodes = diamond(says("left", DOWN)).nodes | {"after": Node(echo, deps=["join", "right"]), "aside": echo}
    result = await Dag(nodes, on_node_error="skip-downstream").run("task")
    assert (result.output, result.statuses["join"], result.statuses["after"]) == (
        {"aside": "task"},
        "skipped",
        "skipped",
    )
    assert list(result.errors) == ["left"] and result.warnings


async def test_failures_that_leave_no_output_are_an_error():
    with pytest.raises(TooFewSucceeded, match="dag/left") as raised:
        await diamond(says("left", DOWN), on_node_error="skip_downstream").run("task")
    assert raised.value.result.statuses["right"] == "completed"


async def test_continue_runs_a_join_on_what_there_is():
    assert (await diamond(says("left", DOWN), on_node_error="continue").run("task")).output == {"right": "right"}


async def test_continue_lets_a_node_handle_an_error():
    nodes = {"a": says("a", DOWN), "b": Node(echo, deps=["a"], when="'a' in errors", transform="{{ errors.a }}")}
    assert DOWN in (await Dag(nodes, on_node_error="continue").run("task")).output


async def test_an_exception_in_a_condition_is_an_error_and_not_a_skip():
    with pytest.raises(FlowFailed, match="KeyError"):
        await Dag({"a": Node(echo, when=lambda c: c.outputs["typo"])}, on_node_error="continue").run("task")


async def test_a_node_has_its_own_timeout():
    with pytest.raises(FlowTimeout, match="dag/a"):
        await Dag({"a": Node(slow("slow", 9), timeout=1)}).run("task")


async def test_the_graph_is_announced():
    [graph] = await events(diamond(echo), "task", "graph")
    assert graph == {"deps": {"root": [], "left": ["root"], "right": ["root"], "join": ["left", "right"]}}


def deep(size):
    def reading(n):
        return lambda context: context.outputs["0"] + context.outputs[str(max(n - 2, 0))] * 0

    return {"0": echo} | {str(n): Node(echo, deps=[str(n - 1)], transform=reading(n)) for n in range(1, size)}


def wide(size):
    return {str(n): echo for n in range(size)} | {"join": Node(echo, deps=[str(n) for n in range(size)])}


@pytest.mark.parametrize("shape", [deep, wide])
async def test_the_work_grows_in_line_with_the_graph(shape):
    async def function_calls(size):
        calls = itertools.count()
        sys.setprofile(lambda *_: next(calls))
        try:
            await Dag(shape(size)).run(1)
        finally:
            sys.setprofile(None)
        return next(calls)

    await function_calls(3)  # loads what is imported on first use
    assert await function_calls(1200) < 11 * await function_calls(120)
