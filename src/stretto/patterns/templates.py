"""Templates and conditions in Jinja syntax, for where a string stands in place of a callback."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any

from ..core.errors import DefinitionError
from ..core.values import as_text


@cache
def _environment() -> Any:
    from jinja2 import StrictUndefined, Undefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def finalize(value: Any) -> Any:
        return value if isinstance(value, Undefined) else as_text(value)

    return ImmutableSandboxedEnvironment(undefined=StrictUndefined, finalize=finalize, keep_trailing_newline=True)


def _compiled(compile: Callable[[str], Any], source: str) -> Any:
    from jinja2 import TemplateSyntaxError

    try:
        return compile(source)
    except TemplateSyntaxError as error:
        raise DefinitionError(f"{source!r:.80} is not valid: {error}", fix="Write it in Jinja syntax.") from None


@lru_cache(maxsize=1024)
def template(source: str) -> Callable[[Mapping[str, Any]], str]:
    """A function from names to text. Values that are not text appear as JSON, and none is expanded again."""
    render: Callable[[Mapping[str, Any]], str] = _compiled(_environment().from_string, source).render
    return render


@lru_cache(maxsize=1024)
def condition(source: str) -> Callable[[Mapping[str, Any]], bool]:
    """A function from names to the truth of an expression."""
    evaluate = _compiled(lambda text: _environment().compile_expression(text, undefined_to_none=False), source)
    return lambda names: bool(evaluate(names))
