"""`ProjectTests`: a check that runs whichever test command a project has."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass
from typing import Any

from ..core import DefinitionError, Flow
from ..patterns.command import Command
from ..patterns.options import Count
from .git import located, repeatable
from .shell import confined

_COMMANDS = (
    ("Makefile", rb"(?m)^test\s*:", "make test"),
    ("package.json", rb'"test"\s*:', "npm test"),
    ("Cargo.toml", b"", "cargo test"),
    ("go.mod", b"", "go test ./..."),
    ("pytest.ini", b"", "pytest -q"),
    ("pyproject.toml", b"", "pytest -q"),
    ("setup.py", b"", "pytest -q"),
)


def _command() -> list[str]:
    if named := shlex.split(os.environ.get("STRETTO_CHECK", "")):
        return named
    for name, sign, command in _COMMANDS:
        if (path := located() / name).is_file() and re.search(sign, path.read_bytes()):
            return command.split()
    fix = 'Name it, as in STRETTO_CHECK="pytest -q", and resume.'
    raise DefinitionError(f"no test command is known for {located()}", fix=fix)


@repeatable
async def find_command() -> tuple[str, list[str]]:
    return (argv := _command())[0], await confined(argv)


@dataclass(frozen=True, eq=False, repr=False)
class ProjectTests(Flow[Any, Any]):
    """A `Command` for STRETTO_CHECK, or else for the first of make, npm, cargo, go and pytest that fits the project."""

    is_code = writes = True

    def max_calls(self, count: Count) -> int:
        return 0

    async def execute(self, input: Any) -> Any:
        program, argv = await find_command()
        return await Command(argv, name=program, output="input")(input)
