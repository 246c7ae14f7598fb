"""Agno."""

from dataclasses import dataclass

import task
from agno.agent import Agent
from agno.models.base import Model
from agno.models.response import ModelResponse


@dataclass
class Fake(Model):
    id: str = "fake"
    body: task.Model | None = None

    async def ainvoke(self, messages, **options):
        return ModelResponse(role="assistant", content=await self.body.reply(messages[-1].content))

    invoke = invoke_stream = ainvoke_stream = _parse_provider_response = _parse_provider_response_delta = None


def served(url, transport):
    from agno.models.openai import OpenAIChat

    return OpenAIChat(id=task.MODEL, async_client=task.openai_client(url, transport))


def agents(model, count, **options):
    def asking(agent):
        async def ask(text):
            return (await agent.arun(text)).content

        return ask

    options |= {"model": model, "instructions": task.SYSTEM, "telemetry": False}
    return [asking(Agent(name=f"a{i}", **options)) for i in range(count)]


def chain(model, count):
    return task.in_turn(agents(Fake(body=model), count))


def fanout(model, count):
    return task.at_once(agents(Fake(body=model), count))


def caller(url, count, transport="aiohttp"):
    return task.in_turn(agents(served(url, transport), count))


def streamer(url):
    agent = Agent(model=served(url, "aiohttp"), instructions=task.SYSTEM, telemetry=False)

    async def run(text):
        return [event.content async for event in agent.arun(text, stream=True) if event.content]

    return run


def tool_user(url):
    from agno.tools import tool

    add_one = tool(task.add_one)
    return agents(served(url, "aiohttp"), 1, tools=[add_one], output_schema=task.report_type())[0]
