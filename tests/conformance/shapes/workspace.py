"""`Worktree`, `Review` and `Lessons` do real I/O, which virtual time cannot wait for, so they are not here."""

from stretto import Parallel, Workspace
from stretto.workspace import TOOLS


def writers(inner, kit):
    """Each branch claims its directory, which must not disturb the order of replay."""

    def placed(name, flow):
        return Workspace(
            flow >> kit.agent(f"{name}-writer", tools=[TOOLS["edit"]]), name, name=name, shared_writes=True
        )

    return Parallel([placed("a", inner("a")), placed("b", kit.agent("b"))])


SHAPES = {"workspace": writers}
