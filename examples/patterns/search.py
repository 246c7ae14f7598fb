"""Several taglines are scored, and the best two are refined.

stretto run examples/patterns/search.py "A tagline for a bicycle repair shop"
"""

from stretto import Agent, Search

writer = Agent("writer", instructions="Give one tagline of at most eight words.")
scorer = Agent("scorer", instructions="Reward what is specific and easy to remember.")

main = Search(writer, scorer, candidates=4, beam_width=2, max_rounds=3, target=90)
