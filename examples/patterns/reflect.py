"""A writer revises until a length check and two critics are content.

stretto run examples/patterns/reflect.py "Explain in one paragraph why static types help a large codebase"
"""

from stretto import Agent, Reflect

writer = Agent("writer", instructions="Write clearly, for programmers.")
facts = Agent("facts", instructions="Judge only whether every claim is true.")
style = Agent("style", instructions="Judge only whether it is easy to read.")


def short_enough(draft: str) -> str | None:
    words = len(draft.split())
    return f"It has {words} words. Cut it to 150." if words > 150 else None


main = Reflect(writer, [facts, style], check=short_enough, threshold=0.8, max_iterations=3, on_exhausted="accept_best")
