"""Agents for the patterns' tests."""

import asyncio

from stretto import Agent, ModelError
from stretto.events import Emitted
from stretto.testing import FunctionModel, ScriptedModel

DOWN = "the model is down"


def says(name, *answers, **options):
    """Gives these answers in order. DOWN makes that request fail."""
    script = [ModelError(DOWN) if answer is DOWN else answer for answer in answers]
    return Agent(name, model=ScriptedModel(script), **options)


def slow(name, seconds, answer=None, **options):
    """Takes its time, and then gives the answer, a function of the prompt, or else its own name."""

    async def respond(request):
        model.requests.append(request)
        await asyncio.sleep(seconds)
        if answer is DOWN:
            raise ModelError(DOWN)
        return name if answer is None else answer(request.prompt) if callable(answer) else answer

    model = FunctionModel(respond)
    model.requests = []
    return Agent(name, model=model, **options)


def prompts(agent):
    return [request.prompt for request in agent.model.requests]


def clock():
    return asyncio.get_running_loop().time()


async def events(flow, input, name, **options):
    async with flow.stream(input, **options) as run:
        return [event.data async for event in run if isinstance(event, Emitted) and event.name == name]
