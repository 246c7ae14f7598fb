"""A broad question is split up, worked on side by side, merged and verified.

stretto run examples/patterns/orchestrate.py "Explain how login, token refresh and sessions fit together"
"""

from stretto import Agent, Orchestrate

main = Orchestrate(
    Agent("planner"),
    Agent("worker", instructions="Answer in at most three sentences."),
    Agent("synthesizer", instructions="Write for a new member of the team."),
    verify=Agent("verifier", instructions="Pass only an answer that covers the whole goal."),
    max_subtasks=4,
)
