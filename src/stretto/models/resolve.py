"""Model strings such as `openai:gpt-5-mini`, and the tiers that stand for them."""

from __future__ import annotations

import os
from functools import lru_cache
from typing import TYPE_CHECKING

from ..core.errors import DefinitionError, suggest
from .providers import PROVIDERS, Provider

if TYPE_CHECKING:
    from ..core.model import Model

TIERS = ("fast", "capable", "deep")
_PRESETS = {**PROVIDERS, "openai-chat": PROVIDERS["openai"], "local": Provider()}
_ENVIRONMENT = {prefix: (*filter(None, [row.url_env]), *row.key_env) for prefix, row in _PRESETS.items()}


def resolve(spec: str) -> Model:
    """The model that `provider:name` or a tier stands for, as the environment is now. Nothing is contacted."""
    spec = spec.strip()
    if (tier := spec.lower()) in TIERS:
        variable = f"STRETTO_MODEL_{tier.upper()}"
        spec = os.environ.get(variable, "").strip() or os.environ.get("STRETTO_MODEL", "").strip()
        if ":" not in spec:
            raise DefinitionError(
                f'the tier "{tier}" is not mapped to a model',
                fix=f"Set {variable} or STRETTO_MODEL to one, such as openai:gpt-5-mini.",
            )
    prefix, name = split(spec)
    return _build(prefix, name, *map(os.environ.get, _ENVIRONMENT[prefix]))


def split(spec: str) -> tuple[str, str]:
    """The provider and the name in `provider:name`. Raises `DefinitionError` unless the provider is known."""
    prefix, colon, name = spec.partition(":")
    if not colon:
        raise DefinitionError(
            f'the model "{spec}" names no provider',
            fix=f"Write provider:name, such as openai:gpt-5-mini, or a tier: {', '.join(TIERS)}.",
        )
    if (prefix := prefix.strip().lower()) not in _ENVIRONMENT:
        raise DefinitionError(f'there is no model provider "{prefix}"', fix=suggest(prefix, _ENVIRONMENT))
    return prefix, name.strip()


@lru_cache(maxsize=256)
def _build(prefix: str, name: str, *_environment: str | None) -> Model:
    from .anthropic import Anthropic
    from .chat import OpenAIChat
    from .responses import OpenAIResponses

    match prefix:
        case "local":
            from .local import LocalModel

            return LocalModel(name)
        case "openai":
            return OpenAIResponses(name)
        case "openai-chat":
            return OpenAIChat(name)
        case "anthropic":
            return Anthropic(name)
    return OpenAIChat(name, provider=prefix)
