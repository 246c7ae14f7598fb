"""Goal, Rules and StateMachine."""

from stretto import Node, Sequential
from stretto.patterns.goal import Goal, GoalNode, Relaxation
from stretto.patterns.rules import Rule, Rules, spawn_pool
from stretto.patterns.state_machine import State, StateMachine


def whole(fact):
    return {"produces": [fact], "extract_output": lambda result: {fact: [result.output]}}


def boxed(flow):
    """So that a mapping from an enclosing shape is one value, not facts."""
    return Sequential([Node(flow, transform=lambda context: {"task": [context.input]})])


def goal(inner, kit):
    nodes = {
        "a": GoalNode(inner("a"), requires=["task"], **whole("x")),
        "b": GoalNode(kit.agent("b"), requires=["task"], **whole("y")),
    }
    join = {"c": GoalNode(kit.agent("c"), requires=["x", "y"], **whole("z"))}
    return boxed(Goal(nodes, lambda facts: facts.get("z"), relaxation=[Relaxation(1, alternative_nodes=join)]))


def rules(inner, kit):
    first = Rule("task", inner("a"), **whole("x"))
    return boxed(Rules([spawn_pool("x", kit.agent("b"), count=2), first]))


def state_machine(inner, kit):
    states = {
        "choose": State(kit.agent("b", {"reply": "On it.", "event": "go"}), {"go": "work", "stop": "end"}),
        "work": State(inner("a"), {"continue": "end", "error": "sorry"}),
        "sorry": State(kit.agent("c")),
        "end": State(),
    }
    return StateMachine(states)


SHAPES = {"goal": goal, "rules": rules, "state_machine": state_machine}
