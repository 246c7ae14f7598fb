"""Both ends of a child process that does one job and dies with its parent.

The job goes down the child's stdin as a line of JSON, so it appears in no process list. The pipe then stays open: the
operating system closes it however the parent ends, and that is the child's signal to go.
"""

from __future__ import annotations

import importlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NoReturn

from ...core.errors import DefinitionError, StrettoError, describe

Send = Callable[..., None]
"""Sends the parent one of `progress=`, `answer=` or `error=`."""

_GRACE = 2.0  # seconds that a child has to remove its half-written files
_NEEDED = (
    "PATH|HOME|USERPROFILE|SYSTEMROOT|TMPDIR|TMP|TEMP|LANG|LC_.*|XDG_.*|PYTHON(PATH|HOME|USERBASE|UTF8)"
    "|(DY)?LD_LIBRARY_PATH|G?OMP_.*|GGML_.*|.*_VISIBLE_DEVICES"
)


def environment(also: str = "") -> dict[str, str]:
    """The variables that Python and llama.cpp need, and those that match `also`. API keys are not among them."""
    return {name: value for name, value in os.environ.items() if re.fullmatch(f"{_NEEDED}|{also}", name.upper())}


class Child:
    """Runs `run(send, **arguments)` of the module `job` in this package."""

    def __init__(self, job: str, env: Mapping[str, str], **arguments: Any) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (a pipe that nobody reads would fill up)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import main; main({job!r})"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=env,
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )
        assert self._process.stdin and self._process.stdout
        self._lifeline, self._messages = self._process.stdin, self._process.stdout
        os.write(self._lifeline.fileno(), json.dumps(arguments).encode() + b"\n")

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def answer(self, crashed: Callable[[str], StrettoError]) -> Any:
        """Wait for the answer, showing progress. If the child ends without one, raise `crashed(what it logged)`."""
        with self._messages, self._log, _Progress() as progress:
            for line in self._messages:
                match json.loads(line):
                    case {"progress": [text, fraction]}:
                        progress.show(text, fraction)
                    case {"answer": answer}:
                        return answer
                    case {"error": error}:
                        raise StrettoError.from_json(error)
            status = self._process.wait()
            self._log.seek(0)
            raise crashed(self._log.read().decode(errors="replace").strip() or f"exit status {status}")

    def stop(self) -> None:
        """End the child, and wait until it has gone."""
        self._lifeline.close()
        try:
            self._process.wait(_GRACE)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


class _Progress:
    """A bar on stderr. It is redrawn on a terminal; a log, or a live display that took over stderr, gets five lines."""

    def __enter__(self) -> _Progress:
        self._redraw = sys.stderr.isatty() and sys.stderr is sys.__stderr__
        self._step = -1
        self._width = 0
        return self

    def show(self, text: str, fraction: float) -> None:
        if self._redraw:
            self._width = max(self._width, len(text))
            print(f"\r{text:{self._width}}", end="", file=sys.stderr, flush=True)
        elif (step := int(fraction * 4)) != self._step:
            self._step = step
            print(text, file=sys.stderr, flush=True)

    def __exit__(self, *_: object) -> None:
        if self._width:
            print(file=sys.stderr)


def main(job: str) -> NoReturn:
    """The child's end."""
    # Native code gets neither pipe: it prints to stdout, and on Windows it hangs while a thread is reading stdin.
    lifeline, messages = os.fdopen(os.dup(0), "rb"), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def send(**message: Any) -> None:
        with suppress(OSError):  # the parent has gone, and `follow_parent` is about to act
            os.write(messages, json.dumps(message).encode() + b"\n")

    def follow_parent() -> None:
        lifeline.read()
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(_GRACE)
        os._exit(1)

    arguments = json.loads(lifeline.readline())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=follow_parent, daemon=True).start()
    try:
        importlib.import_module(f"{__package__}.{job}").run(send, **arguments)
    except ImportError as error:
        send(error=_not_installed(error).to_json())
    except StrettoError as error:
        send(error=error.to_json())
    except Exception as error:
        print(describe(error), file=sys.stderr, flush=True)
    finally:
        os._exit(0)  # llama.cpp's threads would hold up an ordinary exit


def _not_installed(error: ImportError) -> DefinitionError:
    if "libgomp" in str(error):
        return DefinitionError(
            "local models need the system library libgomp",
            fix="Install it: `apt install libgomp1` on Debian and Ubuntu, `dnf install libgomp` on Fedora.",
        )
    return DefinitionError(
        f"local models need Stretto's `local` extra ({error})",
        fix='Install it: `pip install ".[local]"` in your clone of Stretto.',
    )
