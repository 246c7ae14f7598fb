"""A probe polls without a model, and an analyst is called only once it reports trouble.

stretto run examples/patterns/monitor.py "Say what to look at first"
"""

import sys

from stretto import Agent, Command, Monitor

# Stands in for a real probe, such as Command(["curl", "--silent", "http://localhost:8080/health"]).
health = Command([sys.executable, "-c", "print('DEGRADED: database latency 950 ms')"], name="health")
analyst = Agent("analyst", instructions="You are on call. Be brief.")

main = Monitor(health, analyst, trigger="DEGRADED", interval=30, max_checks=6)
