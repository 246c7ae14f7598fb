"""Waiting inside a workflow, and how much one of its tasks sends."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from temporalio import workflow

from .wire import MAX_PAYLOAD

MAX_COMMANDS = 32
"""The server fails a task during which 100 activities end, and the workflow must then replay. Bursts lead to that."""


async def until(condition: Callable[[], bool]) -> None:
    """Wait for a condition. The SDK's own wait also raises if the workflow, not this task, was cancelled meanwhile."""
    try:
        await workflow.wait_condition(condition)
    except asyncio.CancelledError:
        task = asyncio.current_task()
        if not task or task.cancelling():
            raise


class Allowance:
    """Keeps each workflow task to a payload's worth of bytes and a few commands, and leaves the rest to the next."""

    def __init__(self) -> None:
        self._task = self._bytes = self._commands = 0
        self._line = asyncio.Lock()

    async def take(self, size: int) -> None:
        async with self._line:
            if not self._renewed() and (self._bytes + size > MAX_PAYLOAD or self._commands >= MAX_COMMANDS):
                timer = asyncio.get_running_loop().call_later(0.001, lambda: None)  # so that there is a next task
                try:
                    await until(self._renewed)
                finally:
                    timer.cancel()
            self._bytes += size
            self._commands += 1

    def _renewed(self) -> bool:
        if renewed := (task := workflow.info().get_current_history_length()) != self._task:
            self._task, self._bytes, self._commands = task, 0, 0
        return renewed
