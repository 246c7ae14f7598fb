"""Whether a flow's output is right: by the expected answer, or by a judge."""

from __future__ import annotations

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from ..core import AnyFlow, Flow, Json, as_text
from ..patterns.briefs import Brief
from ..patterns.decisions import decide, verdict
from .inputs import json_or_text

Match = Literal["exact", "contains"]
CRITERIA = "The answer is correct, and does all that the task asks."
_NUMBER = r"[-+]?[0-9]+(?:\.[0-9]+)?"
_THOUSANDS = r"[-+]?[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]+)?"


def matches(output: Json, expected: Json, match: Match) -> bool:
    """Letter case, spacing, quotes and a full stop do not count. Of an object, only the expected fields do."""
    output, expected = _structured(output), _structured(expected)
    if isinstance(expected, dict):
        return isinstance(output, dict) and all(matches(output.get(k), v, match) for k, v in expected.items())
    if isinstance(expected, list):
        alike = isinstance(output, list) and len(output) == len(expected)
        return alike and all(matches(a, b, match) for a, b in zip(output, expected, strict=True))
    said, wanted = _bare(output), _bare(expected)
    numbers = {_number(said), _number(wanted)}
    if None not in numbers and not ("," in said and "," in wanted):  # 3,1 and 3,10 may be lists
        return len(numbers) == 1
    if match == "contains" and wanted:  # as whole words, so that 4 is not found in 42, 4.5 or -4
        return bool(re.search(rf"(?<![\w-])(?<!\d[.,]){re.escape(wanted)}(?!\w|[.,]\d)", said))
    return said == wanted


def _number(text: str) -> Decimal | None:
    """A comma marks thousands where it can, and otherwise decimals."""
    text = text.replace(",", "" if re.fullmatch(_THOUSANDS, text) else ".")
    return Decimal(text) if re.fullmatch(_NUMBER, text) else None


def _structured(value: Json) -> Json:
    return json_or_text(value) if isinstance(value, str) and value.lstrip().startswith(("[", "{")) else value


def _bare(value: Json) -> str:
    return " ".join(as_text(value).casefold().split()).lstrip("\"'`*").rstrip("\"'`*.")


@dataclass(frozen=True, eq=False, repr=False)
class Judging(Flow[dict[str, Any], bool]):
    """A judge's pass or fail for a `task`, an `answer` and perhaps the `expected` one. It is not told whose it is."""

    judge: AnyFlow
    criteria: str

    async def execute(self, input: dict[str, Any]) -> bool:
        expected = " and agrees with the expected answer, in whatever words" * ("expected" in input)
        instruction = f"Judge the answer. It passes only if it meets these criteria{expected}: {self.criteria}"
        decision = await decide(self.judge, verdict(), Brief(input, instruction, subject="answer"))
        return bool(decision.require("Use a stronger judge.").passed)
