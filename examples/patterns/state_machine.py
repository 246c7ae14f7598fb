"""A help desk that keeps talking until the problem is solved, or hands it to a person.

stretto run examples/patterns/state_machine.py "My printer prints blank pages."
"""

from stretto import Agent, State, StateMachine, Transition

helper = Agent("helper", instructions="Help the user with their problem. Suggest one thing to try at a time.")
scribe = Agent("scribe", instructions="Sum up the problem and what was tried, for the person who takes over.")

main = StateMachine(
    {
        "help": State(
            helper,
            [
                Transition("resolved", "solved", description="the user says that the problem is gone"),
                Transition("escalate", "hand_over", description="the user wants a person, or nothing is left to try"),
            ],
            wait=True,
            timeout=120,
        ),
        "hand_over": State(scribe),
    },
    terminal=["solved", "hand_over"],
)
