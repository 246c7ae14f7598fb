"""From a topic to an approved article. Nothing says which agent goes first: that follows from the facts.

stretto run examples/patterns/goal.py "AI safety"
"""

from pydantic import BaseModel

from stretto import Agent, Goal, GoalNode


class Review(BaseModel):
    feedback: str
    approved: bool


researcher = Agent("researcher", instructions="List the five most important facts about the topic.")
writer = Agent("writer", instructions="Write a short article from the findings. Given feedback, revise your draft.")
reviewer = Agent("reviewer", instructions="Approve a clear, accurate draft, or say what to change.", output=Review)

main = Goal(
    {
        "researcher": GoalNode(researcher, requires=["research.topic"], produces=["research.findings"]),
        "writer": GoalNode(
            writer,
            requires=["research.findings"],
            uses=["article.feedback"],
            produces=["article.draft"],
            allow_rerun=True,
        ),
        "reviewer": GoalNode(
            reviewer,
            requires=["article.draft"],
            produces=["article.approved", "article.feedback"],
            allow_rerun=True,
        ),
    },
    when="article.approved",
    max_steps=9,
    extract=lambda facts: facts["article.draft"],
)
