"""A program checks the model's work, and its complaint is the feedback.

stretto run examples/patterns/command.py "A package.json for a library named left-pad"
"""

import sys

from stretto import Agent, Command, Reflect

writer = Agent("writer", instructions="Give only the JSON, with no code fence.")
valid_json = Command([sys.executable, "-m", "json.tool"], name="valid_json", timeout=30)

main = Reflect(writer, check=valid_json, max_iterations=3, on_exhausted="raise")
