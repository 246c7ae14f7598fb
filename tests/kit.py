"""Small parts that many tests are built from."""

import asyncio
import contextlib

from stretto import Agent, Message, Usage
from stretto.models import Reply
from stretto.testing import FunctionModel


class Counting(FunctionModel):
    """A model that keeps its requests and how many it had at once, and reports 10 tokens in and 10 out."""

    def __init__(self, answer=None, seconds=0.0, **options):
        super().__init__(self._respond, **options)
        self.answer, self.seconds = answer, seconds
        self.requests, self.active, self.peak = [], 0, 0

    async def _respond(self, request):
        self.requests.append(request)
        self.active += 1
        self.peak = max(self.peak, self.active)
        try:
            await asyncio.sleep(self.seconds)
        finally:
            self.active -= 1
        answer = self.answer(request) if callable(self.answer) else self.answer or f"<{request.prompt}>"
        return Reply(Message("assistant", answer), usage=Usage(10, 10)) if isinstance(answer, str) else answer

    @property
    def calls(self):
        return len(self.requests)


def agent(name="agent", answer=None, seconds=0.0, **options):
    return Agent(name, model=Counting(answer, seconds), **options)


def calls_then_answers(*calls):
    """A model function that makes these tool calls in its first turn, and then reports their results."""

    def answer(request):
        results = [message.text for message in request.messages if message.role == "tool"]
        return " | ".join(results) if results else list(calls)

    return answer


async def cut_off(work, after=1.0):
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(work, after)


def no_task_is_left():
    return asyncio.all_tasks() == {asyncio.current_task()}
