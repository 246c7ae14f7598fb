"""Prompts that remember which of their parts are instructions and which are material."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..core.values import as_text


class Prompt(str):
    """Text for any flow. An agent checks each piece of material in it by itself, and leaves the rest alone."""

    pieces: Sequence[tuple[str, bool]] = ()
    """Each piece of the text, and whether it is material."""


def compose(material: Mapping[str, Any], instruction: str = "") -> Prompt:
    """Each value between tags of its name, in order, and then the instruction. `None` is left out.

    Put what stays the same from call to call first, so that providers' caches hit.
    """
    pieces: list[tuple[str, bool]] = []
    for name, value in material.items():
        if value is not None:
            inner = value.pieces if isinstance(value, Prompt) else [(as_text(value), True)]
            pieces += (f"<{name}>\n", False), *inner, (f"\n</{name.partition(' ')[0]}>\n\n", False)
    if pieces and not instruction:
        pieces[-1] = pieces[-1][0].rstrip(), False
    prompt = Prompt("".join(text for text, _ in pieces) + instruction)
    prompt.pieces = [*pieces, (instruction, False)]
    return prompt
