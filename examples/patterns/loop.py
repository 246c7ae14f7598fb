"""An editor keeps cutting until the text fits.

stretto run examples/patterns/loop.py @examples/incident-report.md
"""

from stretto import Agent, Loop

editor = Agent("editor", instructions="Give the text at half its length, keeping the most important facts.")

main = Loop(editor, until=lambda text: len(text.split()) <= 60, max_iterations=6)
