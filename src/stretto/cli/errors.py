"""An error as one message with its fix, and as an exit status."""

from __future__ import annotations

import os
import sysconfig
import traceback
from pathlib import Path
from typing import Any

from ..core.errors import (
    AnswerRefused,
    BadInput,
    DefinitionError,
    RunError,
    RunNotFound,
    StrettoError,
)
from ..core.result import Result
from .output import out_json, say

DONE, FAILED, USAGE, PAUSED, UNVERIFIED = range(5)

_IN_FLAGS = {
    "allow_changes=True": "--allow-changes",
    "retry_failed=True": "--retry-failed",
    "limit tokens instead": "use --max-tokens instead",
}
_LIBRARIES = ("<", str(Path(__file__).parents[1]) + os.sep, *map(sysconfig.get_path, ("stdlib", "purelib")))


class UsageError(DefinitionError):
    """The command was given something that it cannot use."""

    code = "usage"


def give_up(error: Exception, *, as_json: bool) -> int:
    """Report what stopped a command, and give its exit status. A fault of our own keeps its traceback."""
    if isinstance(error, OSError) and error.filename is not None:
        error = UsageError(f"cannot use {error.filename} ({error.strerror})", fix="Check the path and its permissions.")
    if not isinstance(error, StrettoError):
        raise error
    explain(error)
    if as_json:
        out_json({"status": "failed", "error": error.to_json()})
    return status_of(error)


def status_of(error: StrettoError) -> int:
    if isinstance(error, DefinitionError | AnswerRefused | RunNotFound):
        return USAGE
    refused_input = isinstance(error, BadInput) and "/" not in error.path
    return USAGE if refused_input or type(error) is RunError else FAILED


def status_of_run(result: Result[Any], error: StrettoError | None) -> int:
    if error:
        return status_of(error)
    return PAUSED if result.pending else UNVERIFIED if result.verified is False else DONE


def explain(error: StrettoError) -> None:
    if os.environ.get("STRETTO_TRACEBACK"):
        say("".join(traceback.format_exception(error)))
    say(f"Error: {f'{error.path}: ' if error.path else ''}{error.message}", "red")
    if frame := _users_frame(error):
        say(f"  at {frame.filename}:{frame.lineno}: {frame.line}")
    if fix := error.fix:
        for option, flag in _IN_FLAGS.items():
            fix = fix.replace(option, flag)
        say(fix)


def _users_frame(error: StrettoError) -> traceback.FrameSummary | None:
    """The last line of the user's own code that an exception behind this error came through."""
    raised = (link.__cause__ for link in error.chain() if not isinstance(link.__cause__, StrettoError | None))
    frames = (frame for cause in raised if cause for frame in reversed(traceback.extract_tb(cause.__traceback__)))
    return next((frame for frame in frames if not frame.filename.startswith(_LIBRARIES)), None)
