"""Three sources that disagree are reconciled, with every quote checked.

stretto run examples/patterns/dossier.py "How long may a payment request take?"
"""

from stretto import Agent, Dossier


def deployed_config() -> str:
    """A source can be any flow: read a file, call an API or ask an agent."""
    return "payment_timeout_seconds = 10\npayment_retries = 3"


main = Dossier(
    {
        "runbook": "Payment requests time out after 30 seconds. They are never retried.",
        "config": deployed_config,
        "ticket": "Customers report that payments give up after about ten seconds.",
    },
    Agent("analyst"),
)
