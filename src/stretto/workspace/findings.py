"""What reviewers say, and the report that code derives from it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from ..core import codec
from ..patterns.decisions import TEXT, Form, enum, record

Severity = Literal["high", "medium", "low"]
Outcome = Literal["CLEAN", "FINDINGS", "PARTIAL"]


@dataclass(frozen=True)
class Finding:
    file: str
    line: int | None
    """In the head commit or, for a deleted file, in the base. `None` is the file as a whole."""
    problem: str
    severity: Severity = "medium"
    fix: str = ""
    reviewer: str = ""

    @property
    def place(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Assessment:
    """One reviewer's answer."""

    findings: list[Finding]
    reviewed: list[str]


def _assessment(fields: dict[str, Any]) -> Assessment:
    assessment: Assessment = codec(Assessment).coerce(fields)
    return assessment


_FINDING = record(
    file=TEXT, line={"type": ["integer", "null"]}, problem=TEXT, severity=enum(get_args(Severity)), fix=TEXT
)
ASSESSMENT = Form(
    record(findings={"type": "array", "items": _FINDING}, reviewed={"type": "array", "items": TEXT}),
    _assessment,
    "findings",
)


@dataclass(frozen=True)
class Report:
    """The outcome of a review. With any gap it is `PARTIAL`, whatever else was found."""

    outcome: Outcome
    base: str
    head: str
    files: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    binary: list[str] = field(default_factory=list)
    """Changed files whose contents no reviewer saw, because they are not text."""

    def markdown(self) -> str:
        def item(finding: Finding) -> str:
            fix = f" Fix: {_text(finding.fix)}" if finding.fix else ""
            label = f"**{finding.severity}** {_code(finding.place)} ({finding.reviewer})"
            return f"{label}: {_text(finding.problem)}{fix}"

        sections = {
            "Findings": list(map(item, self.findings)),
            "Gaps": list(map(_text, self.gaps)),
            "Binary files, not read": list(map(_code, self.binary)),
        }
        count = f"{len(self.files)} changed file{'s' * (len(self.files) != 1)}"
        lines = [f"# Review: {self.outcome}", "", f"`{self.base[:12]}..{self.head[:12]}`, {count}."]
        for title, items in sections.items():
            lines += ["", f"## {title}", "", *(f"- {item}" for item in items)] if items else []
        return "\n".join(lines)


def _text(text: str) -> str:
    """One line in which a model's words can make no link, image, tag or mention."""
    parts = re.split(r"`([^`]+)`|(\w+://\S+|www\.\S+|@[\w/-]+)", " ".join(text.split()))
    escaped = (re.sub(r"[\\`*_\[\]<>&#|~]", r"\\\g<0>", part) for part in parts[::3])
    quoted = [_code(code or link) for code, link in zip(parts[1::3], parts[2::3], strict=True)]
    return "".join(f"{plain}{code}" for plain, code in zip(escaped, [*quoted, ""], strict=True)).replace("``", "` `")


def _code(text: str) -> str:
    return "`" + re.sub(r"[`\r\n]", "?", text) + "`"
