"""A tripwire for text that tries to replace a model's instructions. It is no security boundary: tool limits are."""

import re
from collections.abc import Sequence


def overrides(texts: Sequence[str]) -> dict[int, str]:
    """Find the texts that carry an instruction-override marker: their indexes, each with a short quote."""
    pattern = r"ignore\s+(?:all\s+)?(?:previous|prior)\s+instructions"
    return {index: match[0] for index, text in enumerate(texts) if (match := re.search(pattern, text, re.I))}
