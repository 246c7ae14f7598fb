"""The same flows on many machines: a run is a Temporal workflow, and each effect an activity."""

from importlib.util import find_spec

from ...core.errors import DefinitionError

if not find_spec("temporalio"):
    raise DefinitionError(
        "the Temporal SDK is not installed", fix='Install the extra: pip install ".[temporal]" in a clone.'
    )

from .client import Temporal
from .runtime import WorkerLost
from .worker import Worker

__all__ = ["Temporal", "Worker", "WorkerLost"]
