"""Prompts that remember which of their parts are instructions and which are material."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..core.model import File
from ..core.values import Json, as_text, hashed, plain


class Prompt(str):
    """Text for any flow. An agent checks each piece of material in it by itself, and leaves the rest alone."""

    pieces: Sequence[tuple[str, bool]] = ()
    """Each piece of the text, and whether it is material."""
    files: Sequence[File] = ()


def compose(material: Mapping[str, Any], instruction: str = "") -> Prompt:
    """Each value between tags of its name, in order, and then the instruction. `None` is left out.

    Put what stays the same from call to call first, so that providers' caches hit.
    """
    pieces: list[tuple[str, bool]] = []
    files: list[File] = []
    for name, value in material.items():
        if value is not None:
            inner = value if isinstance(value, Prompt) else _material(value)
            tag, space, attributes = name.partition(" ")
            if f"</{tag}" in inner:  # material must not be able to end its own section
                tag += f"-{hashed(inner)[:8]}"
            pieces += (f"<{tag}{space}{attributes}>\n", False), *inner.pieces, (f"\n</{tag}>\n\n", False)
            files += inner.files
    if pieces and not instruction:
        pieces[-1] = pieces[-1][0].rstrip(), False
    prompt = Prompt("".join(text for text, _ in pieces) + instruction)
    prompt.pieces, prompt.files = [*pieces, (instruction, False)], list(dict.fromkeys(files))
    return prompt


def _material(value: Any) -> Prompt:
    files, rest = split_files(data := plain(value))
    prompt = Prompt("\n\n".join([*map(as_text, rest), "(see the attached files)"]) if files else as_text(data))
    prompt.pieces, prompt.files = [(str(prompt), True)], files
    return prompt


def split_files(data: Json) -> tuple[Sequence[File], list[Json]]:
    """The files among the parts of an input in its JSON form, and the other parts."""
    files, rest = [], []
    for part in data if isinstance(data, list) else [data]:
        if isinstance(part, dict) and part.keys() == File.__dataclass_fields__.keys():
            files.append(File(**part))
        else:
            rest.append(part)
    return files, rest
