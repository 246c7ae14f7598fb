"""A backup starts only if the first agent is slow, fails or runs too long.

stretto run examples/patterns/race.py @examples/incident-report.md
"""

from stretto import Agent, Race

first = Agent("first", instructions="Summarise the text in one sentence.")
backup = Agent("backup", instructions="Summarise the text in at most twenty words.")

main = Race([first, backup], accept=lambda summary: len(summary.split()) <= 60, stagger=5, timeout=120)
