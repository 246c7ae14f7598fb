"""Guardrails: checks that pass, block or rewrite a value."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..core.callbacks import is_async
from ..core.errors import Blocked
from ..core.flow import Flow
from ..core.functions import FlowLike, as_flow


def as_guardrails(guardrails: Iterable[FlowLike]) -> tuple[FlowLike, ...]:
    """A sync function runs inline and must be pure. An async one may do I/O, so it is recorded as a step."""
    return tuple(
        as_flow(guard, idempotent=True) if isinstance(guard, str) or is_async(guard) else guard for guard in guardrails
    )


async def guarded(value: Any, guardrails: Iterable[FlowLike], what: str) -> Any:
    """The value after each guardrail: `None` or `True` passes it, `False` blocks it, and anything else replaces it."""
    for guard in guardrails:
        verdict = await guard(value) if isinstance(guard, Flow) else guard(value)
        if verdict is False:
            name = guard.name if isinstance(guard, Flow) else getattr(guard, "__name__", "")
            raise Blocked(f"the {what} was blocked by the guardrail {name}", fix=f"Change the {what} or the guardrail.")
        if verdict is not None and verdict is not True:
            value = verdict
    return value
