"""Templates and conditions in Jinja syntax, for where a string stands in place of a callback.

Inside a flow with named inputs, `inputs` is among the names of every one.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, TypeVar

from ..core.errors import BadInput, DefinitionError, StrettoError, describe, suggest
from ..core.frame import current
from ..core.settings import Setting
from ..core.structure import PureCallable

T = TypeVar("T")
Names = Mapping[str, Any]

INPUTS: Setting[Any] = Setting("stretto.inputs", None)
"""The named inputs of the enclosing flow file, which every template may use."""


@dataclass(frozen=True)
class Compiled(PureCallable, Generic[T]):
    """A template or an expression. Call it with the values of its names.

    A call raises `BadInput` for a value that is missing, and `LimitExceeded` if the template runs away.
    """

    source: str
    names: frozenset[str]
    """The names that it takes from outside."""
    paths: tuple[str, ...]
    """The same in order of appearance, with the attributes that it reads: `a` and `a.b` for `a.b`."""
    _evaluate: Callable[[Names], T]

    def __call__(self, names: Names) -> T:
        frame = current.get()
        inputs = INPUTS.get(frame) if frame else None
        if inputs is not None:
            names = {"inputs": inputs, **names}
        try:
            return self._evaluate(names)
        except StrettoError:
            raise
        except Exception as error:
            missing = sorted(self.names - names.keys())
            fix = suggest(missing[0], names) if missing else "Correct it, or give what may be missing a `| default`."
            raise BadInput(f"{self.source!r:.80} failed with {describe(error):.200}", fix=fix) from None


@lru_cache(maxsize=1024)
def template(source: str, known: tuple[str, ...] | None = None) -> Compiled[str]:
    """A function from names to text. Values that are not text appear as JSON, and none is expanded again.

    Raises `DefinitionError` for bad syntax, or for a name that is not among `known`.
    """
    return _compile(source, known, text=True)


@lru_cache(maxsize=1024)
def expression(source: str, known: tuple[str, ...] | None = None) -> Compiled[Any]:
    """A function from names to the value of an expression, with the errors of `template`."""
    return _compile(source, known, text=False)


def condition(source: str, known: tuple[str, ...] | None = None) -> Callable[[Names], bool]:
    """A function from names to the truth of an expression, with the errors of `template`."""
    evaluate = expression(source, known)
    return lambda names: bool(evaluate(names))


def _compile(source: str, known: tuple[str, ...] | None, text: bool) -> Compiled[Any]:
    from .sandbox import compiled  # Jinja is slow to import, and most programs have no template

    try:
        evaluate, paths = compiled(source, text)
    except DefinitionError as error:
        error.details["source"] = source  # by which a flow file finds the line
        raise
    names = frozenset(path for path in paths if "." not in path)
    if known is not None:
        unknown = sorted(names - {*known, "inputs"})
        if unknown:
            fix = suggest(unknown[0], known)
            raise DefinitionError(f'{source!r:.80} uses the unknown name "{unknown[0]}"', fix=fix, source=source)
    return Compiled(source, names, paths, evaluate)
