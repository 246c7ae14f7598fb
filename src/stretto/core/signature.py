"""How a flow's input becomes a function's arguments."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, get_origin

from .errors import BadInput, DefinitionError, suggest
from .runtime import RunContext
from .values import Codec, codec


class Signature:
    """A function's parameters, apart from any `RunContext`, each with the codec of its annotation."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function = function
        whole = _read(function, name)
        every = [p for p in whole.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        if (rest := next((p for p in whole.parameters.values() if p.kind is p.VAR_POSITIONAL), None)) and all(
            p.kind is p.KEYWORD_ONLY for p in every
        ):
            every.insert(0, rest.replace(kind=rest.POSITIONAL_ONLY))
        self._contexts = [p.name for p in every if RunContext in (p.annotation, get_origin(p.annotation))]
        self._positional = [p for p in every if p.kind is p.POSITIONAL_ONLY]
        self.parameters = {p.name: p for p in every if p.name not in self._contexts}
        self.codecs = {p.name: _codec(p.annotation) for p in self.parameters.values()}
        self.returns = _codec(function if isinstance(function, type) else whole.return_annotation)
        self._required = [p.name for p in self.parameters.values() if p.default is p.empty]
        # The parameter that takes the whole input, unless the function needs several.
        self.only = next(iter(self._required or self.parameters), None) if len(self._required) < 2 else None

    @property
    def input_type(self) -> Any:
        return self.codecs[self.only].annotation if self.only else dict[str, Any] if self.parameters else Any

    def pack(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The input that stands for an ordinary call."""
        if len(args) == 1 and not kwargs and (args[0] is not None or self._required):
            return args[0]
        if not args and not kwargs:
            return None
        return self.named(args, kwargs)

    def named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Named:
        return Named(inspect.Signature(list(self.parameters.values())).bind(*args, **kwargs).arguments)

    def arguments(self, input: Any) -> dict[str, Any]:
        """The arguments by name, each converted to its annotation. Raises `BadInput`."""
        if not self.parameters or (input is None and not self._required):
            return {}
        if self.only and not isinstance(input, Named):
            input = {self.only: input}
        if not isinstance(input, Mapping):
            names = ", ".join(self.parameters)
            raise BadInput(f"got one {type(input).__name__} for several parameters", fix=f"Pass a mapping of {names}.")
        if missing := [name for name in self._required if name not in input]:
            raise BadInput(f"no value for {', '.join(missing)}", fix="Pass every required argument.")
        return {name: self._convert(name, value) for name, value in input.items()}

    def _convert(self, name: str, value: Any) -> Any:
        if name not in self.codecs:
            raise BadInput(f'there is no parameter "{name}"', fix=suggest(name, self.codecs))
        try:
            return self.codecs[name].coerce(value)
        except ValueError as error:
            fix = f"Pass a valid {self.codecs[name]}, or change the annotation."
            raise BadInput(f"{name} cannot take this {type(value).__name__} ({error})", fix=fix) from None

    def bind(self, arguments: dict[str, Any], context: RunContext) -> Callable[[], Any]:
        arguments = arguments | dict.fromkeys(self._contexts, context)
        positional = [arguments.pop(p.name, p.default) for p in self._positional]
        return partial(self._function, *positional, **arguments)


class Named(dict[str, Any]):
    """An input that is a function's arguments by name, even if there is only one."""


def _read(function: Callable[..., Any], name: str) -> inspect.Signature:
    """The signature, with annotations that are strings looked up."""
    try:
        written = inspect.signature(function)
    except ValueError:  # some built-ins, such as str, have none
        return inspect.signature(lambda input, /: None)
    names = {}
    # The type of the deps is never needed, and is often imported only for type checkers.
    for parameter in written.parameters.values():
        if deps := isinstance(parameter.annotation, str) and re.search(r"RunContext\[(\w+)\]", parameter.annotation):
            names[deps[1]] = getattr(function, "__globals__", {}).get(deps[1], Any)
    try:
        return inspect.signature(function, eval_str=True, locals=names or None)
    except NameError as error:
        fix = "Define or import that type at the top level of the function's module."
        raise DefinitionError(f"an annotation cannot be read: {error}", path=name, fix=fix) from None


def _codec(annotation: Any) -> Codec:
    if annotation in (inspect.Parameter.empty, object):
        return codec(Any)
    return codec(type(None) if annotation is None else annotation)
