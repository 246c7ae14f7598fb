"""A manager decides who works next, and when there is enough to answer.

stretto run examples/patterns/supervisor.py "Write a short note on when to use WebAssembly"
"""

from stretto import Agent, Supervisor

manager = Agent("manager", instructions="Get the task done with as few jobs as you can.")
researcher = Agent("researcher", description="Finds facts", instructions="List the facts that the job asks for.")
writer = Agent("writer", description="Turns facts into prose", instructions="Write plainly and briefly.")

main = Supervisor(manager, [researcher, writer], max_rounds=3)
