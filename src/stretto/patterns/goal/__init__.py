"""`Goal`: say what should be true, and the nodes that can make it so run in the order that their facts imply."""

from .explaining import explain_goal
from .parts import GoalNode, GoalResult, Relaxation
from .pattern import Goal
from .planning import dependency_graph, plan_goal, validate_goal
from .selection import Selection, all_ready, cost_efficient, highest_impact

__all__ = [
    "Goal", "GoalNode", "GoalResult", "Relaxation", "Selection", "all_ready", "cost_efficient", "dependency_graph",
    "explain_goal", "highest_impact", "plan_goal", "validate_goal",
]  # fmt: skip
