"""Where two texts differ, by lines for the terminal and by words for the viewer."""

from __future__ import annotations

import re
from collections.abc import Iterator
from difflib import Match, SequenceMatcher
from typing import Any

NEARBY = 100
CONVINCING = 3
"""How many lines or words in a row make a nearby match more than chance."""


class _Matcher(SequenceMatcher[str]):
    """Takes a nearby match if there is one. To search all the rest of the text for each takes quadratic time."""

    def find_longest_match(self, alo: int = 0, ahi: Any = None, blo: int = 0, bhi: Any = None) -> Match:
        near = super().find_longest_match(alo, min(ahi, alo + NEARBY), blo, min(bhi, blo + NEARBY))
        return near if near.size >= CONVINCING else super().find_longest_match(alo, ahi, blo, bhi)


def line_diff(before: str, after: str) -> Iterator[str]:
    """The changed lines, after - and +, with two lines around them. Each later stretch begins with its line number."""
    old, new = before.split("\n"), after.split("\n")
    for number, stretch in enumerate(_Matcher(None, old, new).get_grouped_opcodes(2)):
        if number:
            yield f"@ line {stretch[0][3] + 1}"
        for tag, a, b, c, d in stretch:
            yield from (f"{' ' if tag == 'equal' else '-'}{line}" for line in old[a:b])
            yield from (f"+{line}" for line in new[c:d] if tag != "equal")


def word_diff(before: str, after: str) -> list[tuple[bool, str, str]]:
    """Stretches of the two texts, and whether each is the same in both."""
    old, new = (re.findall(r"\S+\s*|\s+", text) for text in (before, after))
    stretches = _Matcher(None, old, new).get_opcodes()
    return [(tag == "equal", "".join(old[a:b]), "".join(new[c:d])) for tag, a, b, c, d in stretches]
