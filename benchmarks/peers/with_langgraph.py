"""LangGraph. An agent is a node that calls a chat model, which costs less than a prebuilt agent."""

from typing import TypedDict

import task
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import END, START, StateGraph

CONFIG = {"recursion_limit": 100_000, "configurable": {"thread_id": "t"}}


class Fake(BaseChatModel):
    body: task.Model

    @property
    def _llm_type(self):
        return "fake"

    def _generate(self, *arguments, **options):
        raise NotImplementedError

    async def _agenerate(self, messages, **options):
        return ChatResult(generations=[ChatGeneration(message=AIMessage(await self.body.reply(messages[-1].content)))])


def agent(model, key):
    async def node(state):
        return {key: (await model.ainvoke([SystemMessage(task.SYSTEM), HumanMessage(state[key])])).content}

    return node


def sequence(channels, nodes):
    builder = StateGraph(TypedDict("State", channels)).add_sequence([(f"a{i}", node) for i, node in enumerate(nodes)])
    return builder.add_edge(START, "a0")


def dag(lanes):
    """Each chain is wrapped in a subgraph by hand. In one flat graph, every step would wait for the slowest node."""
    keys = [f"lane{i}" for i in range(len(lanes))]
    builder = StateGraph(TypedDict("State", dict.fromkeys(keys, str)))
    for key, lane in zip(keys, lanes, strict=True):
        builder.add_node(key, sequence({key: str}, [agent(Fake(body=model), key) for model in lane]).compile())
        builder.add_edge(START, key)
    graph = builder.compile()

    async def run(text):
        return (await graph.ainvoke(dict.fromkeys(keys, text))).values()

    return run


def durable(model, count, path, shape):
    """The steps are "nodes" of their own, or turns of one node's "loop". The state holds only the last output."""
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    node = agent(Fake(body=model), "text")
    builder = sequence({"text": str}, [node] * (count if shape == "nodes" else 1))
    if shape == "loop":

        async def route(state):
            return "a0" if task.number(state["text"]) < count else END

        builder.add_conditional_edges("a0", route)
    graph = builder.compile()

    async def run(text):
        async with AsyncSqliteSaver.from_conn_string(path) as graph.checkpointer:
            return (await graph.ainvoke({"text": text}, CONFIG, durability="sync"))["text"]

    return run
