"""Python objects by name: those that the caller supplies, and those that `module:name` or `file.py:name` imports."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterable, Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from ..core import DefinitionError, Flow, StrettoError, suggest
from ..core.errors import describe
from ..core.values import hashed
from .documents import shown
from .kinds import snake

Functions: TypeAlias = Mapping[str, Any] | Iterable[Any]
"""Functions, flows, models, types and pattern classes: by name, or in a list and known by their own names."""

_FILE = "stretto_file_"


def own_name(value: Any) -> str:
    if isinstance(value, type):
        return snake(value.__name__) if issubclass(value, Flow) else value.__name__
    return str(getattr(value, "name", None) or getattr(value, "__name__", ""))


def named(functions: Functions) -> dict[str, Any]:
    if isinstance(functions, Mapping):
        return dict(functions)
    found: dict[str, Any] = {}
    for value in functions:
        if found.setdefault(name := own_name(value), value) is not value or name in ("", "<lambda>"):
            raise DefinitionError(f"{value!r:.60} has no name of its own", fix="Pass functions= as a mapping.")
    return found


def run_file(file: Path) -> ModuleType:
    """A Python file as a module, which can import its neighbours. It runs once, unless it changes."""
    try:
        source = file.read_bytes()
    except OSError as error:
        raise DefinitionError(f"{shown(file)} cannot be read: {error.strerror}", fix="Check the path.") from None
    name = _FILE + hashed(str(file), source.decode("latin-1"))
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(file)
        _reach(file.parent)
        try:
            exec(compile(source, file, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            raise _raised(error, file) from error
    return sys.modules[name]


def _reach(folder: Path) -> None:
    # Last, so that a neighbour cannot take the place of a module that was trusted by its name.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _raised(error: BaseException, file: Path) -> DefinitionError:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
    place = f"{shown(file)}:{lines[-1] if lines else getattr(error, 'lineno', 1)}"
    if isinstance(error, StrettoError):
        message = ": ".join(filter(None, [error.path, error.message]))
        return DefinitionError(message, fix=error.fix, path=place, located=True)
    fix = 'Correct it. Code that is only for running the file goes under `if __name__ == "__main__":`.'
    return DefinitionError(f"loading it raised {describe(error)}", fix=fix, path=place, located=True)


def imported(reference: str, folder: Path | None) -> Any:
    """What `module:name` or `file.py:name` refers to. A file is looked for from `folder`."""
    source, _, name = reference.rpartition(":")
    if source.lower().endswith(".py"):
        value: Any = run_file(((folder or Path()) / source.replace("\\", "/")).resolve())
    else:
        if folder:
            _reach(folder)
        try:
            value = import_module(source)
        except Exception as error:
            fix = "Install it, or name a file: tools.py:lookup."
            raise DefinitionError(f"importing {source} raised {describe(error)}", fix=fix) from error
    for part in name.split("."):
        if not hasattr(value, part):
            public = [known for known in dir(value) if not known.startswith("_")]
            raise DefinitionError(f'{source} has no "{name}"', fix=suggest(part, public))
        value = getattr(value, part)
    return value


def import_path(value: Any, origin: Any = None) -> str | None:
    """The reference that imports `value`, if there is one. It is looked for where `origin` was defined."""
    origin = origin or value
    module, name = sys.modules.get(getattr(origin, "__module__", None) or ""), getattr(origin, "__qualname__", "")
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if module is None or found is not value or module.__name__ == "__main__":
        return None
    return f"{module.__file__ if module.__name__.startswith(_FILE) else module.__name__}:{name}"
