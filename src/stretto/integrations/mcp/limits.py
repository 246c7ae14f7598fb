"""What the server allows a run, and the tighter bounds on a definition that a model wrote."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from ...agents.agent import Agent
from ...core import MAX_CONCURRENT, AnyFlow, Budget, Json, LimitExceeded
from ...core.frame import Frame
from ...definitions import Untrusted
from ...definitions.documents import entries
from ...journal.runtime import JournalRuntime

MAX_CHARACTERS = 50_000
MAX_COUNT = 25
"""Of rounds, voters, candidates and the like."""
MAX_FAN_OUT = MAX_CONCURRENT
MAX_DEPTH = 12
MAX_STEPS = 500

# A few references can make a JSON Schema take exponential time.
_REFUSED = ("mcp", "cli_agent", "$ref", "$dynamicRef", "$recursiveRef")
_COUNT = re.compile(r"max_(?!tokens$).*|count|candidates|beam_width", re.IGNORECASE)


@dataclass(frozen=True)
class Limits:
    """`budget` is for a run over all its attempts, and `seconds` for each attempt."""

    budget: Budget
    seconds: float

    def lowered(self, **asked: float | None) -> Budget:
        """The budget, less where the caller asks for less."""
        limits: dict[str, Any] = dict(self.budget.limits)
        limits |= {name: min(n, limits.get(name, n)) for name, n in asked.items() if n is not None}
        return Budget(**limits)


def check_data(definition: Json) -> None:
    """Refuse large numbers before anything is built from them, and what would change where or how work is sent."""
    if (size := len(json.dumps(definition))) > MAX_CHARACTERS:
        raise Untrusted(f"the definition has {size:,} characters", fix=f"Keep it under {MAX_CHARACTERS:,}.")
    for key, value in entries(definition):
        if key in _REFUSED or (key in ("options", "handoff") and isinstance(value, Mapping)):
            raise Untrusted(f"an inline definition cannot have {key}", fix="Leave it out, or use a named flow.")
        with suppress(ArithmeticError):
            if _COUNT.fullmatch(key) and Decimal(str(value)) > MAX_COUNT:
                raise Untrusted(f"{key} is {value!s:.20}, over this server's cap", fix=f"Use at most {MAX_COUNT}.")


def models_in(flows: Iterable[AnyFlow]) -> list[object]:
    """Every model that these flows, or any in them, name."""
    models: list[object] = []
    seen, todo = set[AnyFlow](), list(flows)
    while todo:
        if (flow := todo.pop()) not in seen:
            seen.add(flow)
            todo += flow.children
            models += getattr(flow, "model", None), getattr(flow, "default_model", None)
            models += flow.fallback if isinstance(flow, Agent) else ()
    return list(filter(None, models))


class Capped(JournalRuntime):
    """Bounds the calls that are really made, so that the caps hold for every pattern and however they multiply."""

    _steps = 0

    def enter(self, frame: Frame) -> None:
        super().enter(frame)
        self._steps += 1
        beside = sum(isinstance(call, Frame) for call in frame.parent.children) if frame.parent else 0
        for count, cap, what in (
            (self._steps, MAX_STEPS, "steps"),
            (frame.depth - self.root.depth, MAX_DEPTH, "levels of nesting"),
            (beside, MAX_FAN_OUT, "branches at once"),
        ):
            if count > cap:
                fix = "Make it smaller, or ask the person to serve it from a flow file."
                raise LimitExceeded(f"an inline definition may have at most {cap} {what}", fix=fix, fatal=True)
