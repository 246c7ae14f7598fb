"""Shapes for the conformance suite. Every file in this folder adds its `SHAPES`.

A shape builds a flow around `inner(name)`, which gives a new child flow each time: a leaf, or any other shape.
Children take any JSON and may give any JSON. `kit.agent(name, answer)` is an agent for a deciding role, where
`answer` is a value or a function of the request, and `kit.loser(name)` is one that fails after a long time. A shape's
output must not depend on which child is quicker, and its own functions must be async or inline, since threads do not
run on virtual time.
"""

import asyncio

from stretto import Agent, Each, Guarded, Node, Parallel, Sequential, concat_results, flow


def gathered(inner, kit):
    """The user's own gather, over branches that go on to make identical calls."""
    first, second, shared = inner("a"), kit.agent("b"), kit.agent("shared", kit.unique)
    check = kit.agent("check", "ok")

    async def branch(start, input):
        mine = await start(input)
        token = await shared("the same input")
        return mine, await check([mine, token])

    @flow
    async def gather(input):
        return await asyncio.gather(branch(first, input), branch(second, input))

    return gather


def in_order_of_arrival(inner, kit):
    children = [inner("a"), kit.agent("b"), kit.agent("c")]
    summary, token = kit.agent("summary", "done"), kit.agent("token", kit.unique)

    @flow
    async def arrivals(input):
        seen = []

        async def note(child):
            seen.append(await child(input))

        await asyncio.gather(*map(note, children))
        return await summary([seen, await token(input)])

    return arrivals


def delegating(inner, kit):
    return Agent("boss", model=kit.calling("a", lambda prompt: {"input": prompt}), tools=[inner("a").as_tool("a")])


def pair(context):
    return [[context.input, 1], [context.input, 2]]


SHAPES = {
    "sequential": lambda inner, kit: Sequential([inner("a"), kit.agent("b")]),
    "parallel": lambda inner, kit: Parallel([inner("a"), inner("a")], merge=concat_results),
    "quorum": lambda inner, kit: Parallel([inner("a"), kit.loser("b")], min_success=1),
    "timeout": lambda inner, kit: Parallel([inner("a"), Node(kit.loser("b"), timeout=0.5)], min_success=1),
    "each": lambda inner, kit: Sequential([Node(Each(inner("a"), max_concurrent=2), transform=pair)]),
    "guarded": lambda inner, kit: Guarded(inner("a"), output_guardrails=[bool]),
    "gather": gathered,
    "arrivals": in_order_of_arrival,
    "as_tool": delegating,
}
