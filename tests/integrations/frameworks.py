"""One agent in each framework, all pointed at a loopback server. Run as a script, this is a Dag that mixes them."""

import json
import os
import sys

os.environ |= {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}

from stretto import Agent, Node, integrations
from stretto.models import OpenAIChat

MODEL = "gpt-4o-mini"


def client(url):
    from openai import AsyncOpenAI

    return AsyncOpenAI(base_url=url, api_key="test", max_retries=0)


def pydantic_model(url):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    return OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=url, api_key="test"))


def pydantic_agent(url, tools=(), output_type=str, **options):
    import pydantic_ai

    settings = {"max_retries": 0}
    agent = pydantic_ai.Agent(pydantic_model(url), tools=tools, output_type=output_type, model_settings=settings)
    return integrations.PydanticAIAgent(agent, **options)


def openai_agent(url, tools=(), output_type=None, **options):
    import agents

    tools = [tool if isinstance(tool, agents.FunctionTool) else agents.function_tool(tool) for tool in tools]
    model = agents.OpenAIChatCompletionsModel(MODEL, client(url))
    return integrations.OpenAIAgent(agents.Agent("sdk", model=model, tools=tools, output_type=output_type), **options)


def graph_agent(url, tools=(), style="async", **options):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    model = ChatOpenAI(model=MODEL, base_url=url, api_key="test", max_retries=0)
    model = model.bind_tools(tools) if tools else model

    def sync(state):
        return {"messages": [model.invoke(state["messages"])]}

    async def awaiting(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    async def blocking(state):
        return sync(state)

    builder = StateGraph(MessagesState)
    builder.add_node("model", {"sync": sync, "async": awaiting, "blocking": blocking}[style])
    builder.add_node("tools", ToolNode(tools)).add_edge(START, "model").add_edge("tools", "model")
    return integrations.LangGraph(builder.add_conditional_edges("model", tools_condition).compile(), **options)


if __name__ == "__main__":
    from stretto import Budget, Dag

    url, store = sys.argv[1:]
    dag = Dag({
        "ours": Node(Agent("ours", model=OpenAIChat(MODEL, base_url=url, api_key="test", price=f"openai:{MODEL}"))),
        "pydantic": Node(pydantic_agent(url), deps=["ours"], transform="pydantic: {{ outputs.ours }}"),
        "graph": Node(graph_agent(url), deps=["ours"], transform="graph: {{ outputs.ours }}"),
        "openai": Node(openai_agent(url), deps=["pydantic", "graph"], transform="openai: {{ outputs.graph }}"),
    })  # fmt: skip
    # Only under a budget is a request on disk before it is sent, and so charged however soon the process dies.
    result = dag.run_sync("ours: begin", store=store, run_id="mixed", budget=Budget(calls=10))
    print(json.dumps({"output": result.output, "usage": result.usage.to_json()}))
