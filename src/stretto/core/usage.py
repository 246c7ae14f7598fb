"""What model calls used, and what that cost."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from operator import attrgetter
from typing import Any

_COUNTS = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "reasoning_tokens", "calls")


@dataclass(frozen=True)
class Price:
    """US dollars for a million tokens. Cache reads and writes cost as much as other input unless they are given."""

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None

    def of(self, usage: Usage) -> float:
        fresh = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
        read, write = (self.input if rate is None else rate for rate in (self.cached, self.cache_write))
        prompt = fresh * self.input + usage.cached_tokens * read + usage.cache_write_tokens * write
        return (prompt + usage.output_tokens * self.output) / 1e6


@dataclass(slots=True)
class Usage:
    """Token counts for one request or a whole subtree.

    `input_tokens` includes those read from and written to a cache, and `output_tokens` includes reasoning.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    calls: int = 0
    estimated: bool = False
    """Some request reported no usage, so its share is our estimate."""
    price: float | str | None = field(default=None, repr=False, compare=False)
    """One request's cost in dollars, or the `provider:model` to look up when somebody asks."""
    parts: Sequence[Usage] = field(default=(), repr=False, compare=False)

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def usd(self) -> float | None:
        """The cost, or `None` if any price is unknown."""
        if self.parts:
            total = 0.0
            for part in self.parts:
                if (usd := part.usd) is None:
                    return None
                total += usd
            return total
        if isinstance(self.price, str):
            tokens = self.input_tokens, self.output_tokens, self.cached_tokens, self.cache_write_tokens
            self.price = _listed_price(self.price, *tokens)
        return 0.0 if self.price is None and not self.total_tokens else self.price

    def one_call(self) -> Usage:
        """A copy that counts as one call, of what a model reported."""
        tokens = self.input_tokens, self.output_tokens, self.cached_tokens, self.cache_write_tokens
        return Usage(*tokens, self.reasoning_tokens, 1, self.estimated, self.price)

    def priced(self, price: Price | str | None) -> Usage:
        """Apply a model's price to one request's usage, unless the provider already said what it cost."""
        if self.price is None:
            self.price = price.of(self) if isinstance(price, Price) else price
        return self

    @staticmethod
    def sum(usages: Iterable[Usage]) -> Usage:
        parts = tuple(usages)
        counts: dict[str, Any] = {name: sum(map(attrgetter(name), parts)) for name in _COUNTS}
        return Usage(**counts, estimated=any(map(attrgetter("estimated"), parts)), parts=parts)

    def __add__(self, other: Usage) -> Usage:
        return Usage.sum([*(self.parts or [self]), *(other.parts or [other])])

    def to_json(self) -> dict[str, Any]:
        counts = {name: getattr(self, name) for name in _COUNTS}
        return {**counts, "total_tokens": self.total_tokens, "estimated": self.estimated, "usd": self.usd}

    @staticmethod
    def from_json(data: dict[str, Any]) -> Usage:
        return Usage(**{name: data[name] for name in _COUNTS}, estimated=data["estimated"], price=data["usd"])


@lru_cache(maxsize=4096)  # a lookup takes longer than all the rest of a request
def _listed_price(listing: str, input: int, output: int, cached: int, cache_write: int) -> float | None:
    import genai_prices

    provider, _, model = listing.partition(":")
    tokens = genai_prices.Usage(
        input_tokens=input, output_tokens=output, cache_read_tokens=cached, cache_write_tokens=cache_write
    )
    try:
        return float(genai_prices.calc_price(tokens, model, provider_id=provider or None).total_price)
    except LookupError:
        return None
