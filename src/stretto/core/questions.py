"""Questions for a person, and their answers."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from .errors import Expired, Rejected
from .runtime import Effect, RunContext
from .values import Json, plain

Kind = Literal["approval", "tool", "ask", "outcome_unknown", "repeat"]


@dataclass(frozen=True)
class Question:
    """Something that a run is waiting to hear. The `id` is bound to exactly what is shown."""

    id: str
    kind: Kind
    path: str
    text: str
    value: Json = None
    """What is to be approved: the value passing through, or a tool's arguments."""
    tool: str | None = None
    schema: Json = None
    """The JSON Schema of the answer to an "ask"."""
    expires_at: float | None = None

    @property
    def takes_text(self) -> bool:
        """Whether a value that a person types for it is text as it stands, rather than JSON."""
        if self.kind == "ask":
            return (self.schema or {}).get("type") == "string"
        return self.kind == "approval" and isinstance(self.value, str)


@dataclass(frozen=True)
class Answer:
    """A yes or no that can say who gave it and why. `value` edits what was shown, or answers an `Ask`."""

    approved: bool = True
    value: Any = ...
    by: str | None = None
    reason: str | None = None

    @property
    def edited(self) -> bool:
        return self.value is not ...

    def to_json(self) -> dict[str, Json]:
        return {name: plain(value) for name, value in vars(self).items() if value is not ...}

    def require(self, what: str) -> Answer:
        """This answer if it is a yes. Otherwise raises `Rejected`."""
        if self.approved:
            return self
        message = f"{what} was rejected" + (f" by {self.by}" if self.by else "")
        raise Rejected(f"{message}: {self.reason}" if self.reason else message, by=self.by, reason=self.reason)


Handler = Callable[[Question], Any | Awaitable[Any]]
"""Answers a question while the run waits, or returns `None` to leave it pending."""


class Asking(Effect):
    """The effect of asking. `check` turns a supplied value into its JSON, or raises `ValueError`."""

    kind = "question"

    def __init__(
        self, kind: Kind, text: str, check: Callable[[Any], Json], expires_in: float | None = None, **shown: Json
    ) -> None:
        self.input = {"kind": kind, "text": text, **shown}
        self.check, self.expires_in = check, expires_in

    def question(self, key: str, path: str, asked_at: float) -> Question:
        expires_at = None if self.expires_in is None else asked_at + self.expires_in
        return Question(question_id(key), path=path, expires_at=expires_at, **plain(self.input))

    def read(self, given: Any) -> Answer:
        """The answer that `given` stands for. Nothing but a plain yes is ever read as one."""
        kind = self.input["kind"]
        words = {"retry": True, "fail": False} if kind in ("outcome_unknown", "repeat") else {}
        if isinstance(given, Answer):
            answer = given
        elif kind == "ask":
            answer = Answer(value=given)
        elif isinstance(given, bool) or (isinstance(given, str) and given in words):
            answer = Answer(words.get(str(given), given is True))
        elif isinstance(given, Mapping) and "approved" in given and set(given) <= {f.name for f in fields(Answer)}:
            answer = Answer(**given)
        else:
            raise ValueError(f"expected {', '.join(map(repr, words)) or 'True, False'} or an Answer, not {given!r:.80}")
        if not isinstance(answer.approved, bool):
            raise ValueError(f"approved must be True or False, not {answer.approved!r:.80}")
        if answer.approved and kind == "ask" and not answer.edited:
            raise ValueError("this question needs a value")
        return replace(answer, value=self.check(answer.value)) if answer.approved and answer.edited else answer

    async def perform(self, context: RunContext) -> Json:
        return (await context.frame.runtime.answer(self, context)).to_json()


def question_id(key: str) -> str:
    return key[:12]


def expired(question: Question) -> Expired:
    return Expired(f'nobody answered "{question.text}" in time', fix="Resume the run to ask again.")
