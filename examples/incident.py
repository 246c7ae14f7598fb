"""Three analysts read an incident report in parallel, and an editor merges what they find.

stretto run examples/incident.py @examples/incident-report.md --model local:default
"""

from stretto import Agent, Node, Parallel

QUESTIONS = {
    "impact": "How long did it last, who was affected, and what was lost? Answer in one sentence.",
    "cause": "What was the root cause? Answer in one sentence.",
    "actions": "List the follow-up actions.",
}


def analyst(name: str, question: str) -> Node:
    agent = Agent(
        name,
        instructions="Answer the question about the incident report. Use only facts from the report.",
        temperature=0,
        max_tokens=2000,
    )
    # A small model keeps to a question best when it comes after the document.
    return Node(agent, transform=lambda c: f"{c.input}\n\n{question}")


analysts = Parallel(
    [analyst(name, question) for name, question in QUESTIONS.items()],
    merge=lambda results: "\n\n".join(f"{result.name}:\n{result.output}" for result in results),
)

editor = Agent(
    "editor",
    instructions="Merge the findings into a short briefing. Keep every fact, and add nothing.",
    temperature=0,
    max_tokens=2000,
)

main = analysts >> editor
