"""What the server allows a run, and the tighter bounds on the run of a definition that a model wrote."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...core import MAX_CONCURRENT, Budget, LimitExceeded
from ...core.frame import Frame
from ...journal.runtime import JournalRuntime

MAX_FAN_OUT = MAX_CONCURRENT
MAX_DEPTH = 12
MAX_STEPS = 500


@dataclass(frozen=True)
class ServerLimits:
    """What the person who started the server allows. The assistant can ask for less, and never for more."""

    budget: Budget
    """For a run, over all its attempts."""
    seconds: float
    """For each attempt."""
    wait: float = 25
    """The seconds after which a tool call replies although its run goes on. Many clients give up after 30 or 60."""

    def lowered(self, **asked: float | None) -> Budget:
        """Return the budget, less where the caller asks for less."""
        limits: dict[str, Any] = dict(self.budget.limits)
        for name, amount in asked.items():
            if amount is not None:
                limits[name] = min(amount, limits.get(name, amount))
        return Budget(**limits)


class CappedRuntime(JournalRuntime):
    """Bounds the calls that are really made, so that the caps hold for every pattern and however they multiply."""

    allows_folding = False
    _steps = 0

    def check_call(self, frame: Frame) -> None:
        self._steps += 1
        siblings = frame.parent.children if frame.parent else ()
        _check_cap(self._steps, MAX_STEPS, "steps")
        _check_cap(frame.depth - self.root.depth, MAX_DEPTH, "levels of nesting")
        _check_cap(sum(isinstance(call, Frame) for call in siblings), MAX_FAN_OUT, "branches at once")


def _check_cap(count: int, cap: int, what: str) -> None:
    if count > cap:
        fix = "Make it smaller, or ask the person to serve it from a flow file."
        raise LimitExceeded(f"an inline definition may have at most {cap} {what}", fix=fix, fatal=True)
