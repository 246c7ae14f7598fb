"""LlamaIndex Workflows. The package has no agent, so its steps call the model directly, which is in its favour."""

from workflows import Context, Workflow, step
from workflows.events import Event, StartEvent, StopEvent


class Text(Event):
    text: str


class Done(Text):
    pass


def add_step(flow, name, model, source, target):
    async def call(event):
        return target(text=await model.reply(event.text))

    call.__name__ = call.__qualname__ = name
    call.__annotations__ = {"event": source, "return": target}
    step(workflow=flow)(call)


def dag(lanes):
    class Flow(Workflow):
        @step
        async def merge(self, context: Context, event: Done) -> StopEvent | None:
            parts = context.collect_events(event, [Done] * len(lanes))
            return StopEvent(result=[part.text for part in parts]) if parts else None

    for i, lane in enumerate(lanes):
        events = [StartEvent, *(type(f"Text{i}_{j}", (Text,), {}) for j in range(1, len(lane))), Done]
        for j, model in enumerate(lane):
            add_step(Flow, f"a{i}_{j}", model, events[j], events[j + 1])
    workflow = Flow(timeout=None)
    return lambda text: workflow.run(text=text)
