"""Microsoft Agent Framework."""

import task
from agent_framework import Agent, BaseChatClient, ChatResponse, FunctionInvocationLayer, Message


class Fake(FunctionInvocationLayer, BaseChatClient):
    def __init__(self, model):
        super().__init__()
        self.body = model

    async def _inner_get_response(self, *, messages, **options):
        return ChatResponse(messages=[Message("assistant", [await self.body.reply(messages[-1].text)])])


def served(url, transport):
    from agent_framework.openai import OpenAIChatCompletionClient

    return OpenAIChatCompletionClient(task.MODEL, async_client=task.openai_client(url, transport))


def agents(client, count):
    def asking(agent):
        async def ask(text):
            return (await agent.run(text)).text

        return ask

    return [asking(Agent(client, task.SYSTEM, name=f"a{i}")) for i in range(count)]


def chain(model, count):
    return task.in_turn(agents(Fake(model), count))


def fanout(model, count):
    return task.at_once(agents(Fake(model), count))


def caller(url, count, transport="aiohttp"):
    return task.in_turn(agents(served(url, transport), count))


def streamer(url):
    agent = Agent(served(url, "aiohttp"), task.SYSTEM)

    async def run(text):
        return [token async for update in agent.run(text, stream=True) if (token := update.text)]

    return run


def tool_user(url):
    options = {"response_format": task.report_type()}
    agent = Agent(served(url, "aiohttp"), task.SYSTEM, tools=[task.add_one], default_options=options)

    async def run(text):
        return (await agent.run(text)).value

    return run
