"""Stretto, through its public API and with its default settings."""

import task

import stretto
from stretto import Agent


def fake(model):
    from stretto.testing import FunctionModel

    return FunctionModel(lambda request: model.reply(request.prompt))


def served(url):
    from stretto.models import OpenAIChat

    return OpenAIChat(task.MODEL, base_url=url, api_key=task.KEY)


def agents(model, count, **options):
    return [Agent(f"a{i}", model=model, instructions=task.SYSTEM, **options) for i in range(count)]


def runner(flow, **options):
    async def run(text):
        return (await flow.run(text, **options)).output

    return run


def chain(model, count):
    return runner(stretto.Sequential(agents(fake(model), count)))


def fanout(model, count):
    return runner(stretto.Parallel(agents(fake(model), count), max_concurrent=count))


def dag(lanes):
    nodes = {
        f"a{i}_{j}": stretto.Node(*agents(fake(model), 1), deps=[f"a{i}_{j - 1}"] if j else [])
        for i, lane in enumerate(lanes)
        for j, model in enumerate(lane)
    }
    return runner(stretto.Dag(nodes, extract=lambda leaves: list(leaves.values())))


def durable(model, count, path):
    return runner(stretto.Sequential(agents(fake(model), count)), store=path)


def caller(url, count):
    team = agents(served(url), count)
    return runner(team[0] if count == 1 else stretto.Sequential(team))


def streamer(url):
    [agent] = agents(served(url), 1)

    async def run(text):
        async with agent.stream(text) as events:
            return [event.text async for event in events if event.type == "delta"]

    return run


def tool_user(url):
    return runner(*agents(served(url), 1, tools=[task.add_one], output=task.report_type()))
