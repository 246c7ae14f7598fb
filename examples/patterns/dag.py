"""Research feeds an analysis and a draft, side by side, and an editor joins them.

stretto run examples/patterns/dag.py "WebAssembly on the server"
"""

from stretto import Agent, Dag, Node

researcher = Agent("researcher", instructions="List the five most important facts about the topic.")
analyst = Agent("analyst", instructions="Name the main risk and the main opportunity in these facts.")
writer = Agent("writer", instructions="Turn these facts into one paragraph.")
editor = Agent("editor", instructions="Work the analysis into the draft, and give the final paragraph.")

main = Dag(
    {
        "facts": researcher,
        "analysis": Node(analyst, deps=["facts"]),
        "draft": Node(writer, deps=["facts"], transform="Topic: {{ input }}\n\n{{ previous }}"),
        "final": Node(editor, deps=["analysis", "draft"]),
    }
)
