"""The one place where text from a model, tool or command is checked on its way into a request."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, get_args

from ..core import Positive, check_options
from ..core.errors import Blocked, LimitExceeded, NotRecordable
from ..core.flow import AnyFlow
from ..core.folds import FoldedResults, FoldedSteps, WrittenTexts, require_replay
from ..core.frame import Frame, here
from ..core.functions import Step
from ..core.model import Message
from ..core.result import Result
from ..core.settings import Setting
from ..core.turns import TURN, SessionTurn
from ..core.values import Json, digest, plain
from ..text.hidden import HiddenValues, Sources
from ..text.screening import (
    EARLIER_TEXTS,
    WITHHELD,
    Checks,
    RunTexts,
    fair_share,
    fenced,
    is_clean,
    is_fenced,
    tails_of,
)
from ..text.strings import map_strings, strings_in
from .tools import Tool
from .turns import take_part_in

Policy = Literal["warn", "quarantine", "fail"]
POLICIES: tuple[Policy, ...] = get_args(Policy)
"""From the least strict to the strictest."""
LEAST_POLICY: Setting[Policy | None] = Setting("stretto.handoff", None)
"""The least strict policy that an agent may have, where a `Guarded` around it says so."""
RESTORE_SECRETS: Setting[bool] = Setting("stretto.restore_secrets", True)
"""Whether a secret that a step returned may be put back. A pattern whose own steps read files turns this off."""

_SHORT = 500  # up to this length, finding a text clean is quicker than finding out whose it is


@dataclass(frozen=True, kw_only=True)
class Handoff:
    """How an agent treats text that did not come from its user."""

    policy: Policy | None = None
    """For text that tries to override instructions. By default "warn", or "quarantine" if the agent can write."""
    scan: bool = True
    """Inside a pattern that sets a minimum policy, text is scanned whatever this says."""
    redact: bool = True
    clean: bool = True
    max_chars: Positive = 1_000_000
    """For all that one call is handed, apart from the run's own input."""
    cut: bool = False
    """Cut a handoff that is over `max_chars`, instead of failing."""
    max_tool_chars: Positive = 40_000
    trust_input: bool = True
    """`False` treats the run's own input like any other text."""

    def __post_init__(self) -> None:
        check_options(self)


class _Run:
    """What the screens of one run share. It is not stored: a resumed run builds it again as it replays."""

    def __init__(self, input: Json, turn: SessionTurn | None, written: WrittenTexts) -> None:
        self.written = written
        self.texts = RunTexts(input if turn is None or turn.trusts_input else None, os.environ, written)
        if turn:
            self.texts.hidden = turn.hidden
            take_part_in(turn)
        self.written_roles: set[str] = set()  # digests of the mappings with a "role" that models wrote
        self.missed_material: list[str] = []  # paths of the calls whose input was cut or withheld


def _run_of(frame: Frame) -> _Run:
    run: _Run | None = frame.runtime.shared.get(_Run)
    if run is None:
        *_, root = frame.lineage()
        run = frame.runtime.shared[_Run] = _Run(root.input_json, TURN.get(root), WrittenTexts.of(frame.runtime))
    return run


class Screen:
    """Checks what enters one call of one agent. Whatever it changes, it reports in the warnings."""

    __slots__ = ("_earlier", "_handoff", "_run", "_writes", "frame", "hidden")

    def __init__(self, frame: Frame, handoff: Handoff, writes: bool) -> None:
        self.frame = frame
        self._handoff = handoff
        self._writes = writes
        self._run = _run_of(frame)
        self._earlier: list[str] = []
        self.hidden: HiddenValues = self._run.texts.hidden
        """The secrets that have been hidden in this run, some of which can be put back."""

    @property
    def max_tool_chars(self) -> int:
        """The length above which a tool's result is cut."""
        return self._handoff.max_tool_chars

    def handoffs(self, texts: list[str], names: Sequence[str] = ()) -> list[str]:
        """The parts of an agent's input, and the keys that they stand under. The run's own input passes untouched."""
        handoff = self._handoff
        is_short = sum(map(len, texts)) <= _SHORT <= handoff.max_chars
        if is_short and not self.hidden and is_clean(texts, names):
            self._earlier = texts
            return texts
        if handoff.trust_input and len(texts) == 1 and texts[0] is self._run.texts.input:
            return texts

        split = [self._run.texts.split_off_input(text) if handoff.trust_input else [text] for text in texts]
        foreign = []
        foreign_names = []
        for parts, name in zip(split, names or [""] * len(texts), strict=True):
            foreign += parts[::2]
            foreign_names += [name] * len(parts[::2])
        checked = iter(self._foreign_input(foreign, foreign_names))
        for parts in split:
            parts[::2] = [next(checked) for _ in parts[::2]]
        return ["".join(parts) for parts in split]

    def let_through_if_clean(self, passed: Sequence[Message], new: Sequence[Message], size: int) -> bool:
        """In place of `handoffs`, for a chat of `size` characters whose start has passed. Says whether it all has."""
        earlier = [message.text for message in passed[-EARLIER_TEXTS:]]
        texts = [message.text for message in new]
        if self.hidden or size > self._handoff.max_chars or not is_clean([*tails_of(earlier), *texts]):
            return False
        self._earlier = earlier + texts
        return True

    def _foreign_input(self, texts: list[str], names: list[str]) -> list[str]:
        cap = self._handoff.max_chars
        size = sum(map(len, texts))
        if size > cap and not self._handoff.cut:
            fix = "Shorten it, or in the agent's `handoff` raise `max_chars` or set `cut` to true."
            raise LimitExceeded(f"a handoff has {size:,} characters, over the cap of {cap:,}", fix=fix)
        checks = self._checks(fair_share(texts, cap))
        checked, is_whole = self._check("a handoff", texts, names, checks, self._step_outputs)
        if not is_whole:
            self._run.missed_material.append(self.frame.path)
        return checked

    def tool_results(self, texts: list[str], returned: Sequence[Json] = ()) -> list[str]:
        """What tools gave. `returned` has the values among it that the user's own tools returned."""

        def sources() -> Iterator[str]:
            yield _all_text(list(returned))
            yield from self._step_outputs()

        hint = "Call the tool again for a smaller part to see the rest."
        checks = self._checks(self._handoff.max_tool_chars, hint)
        checked, _ = self._check("a tool's output", texts, [""] * len(texts), checks, sources)
        return checked

    def summary(self, text: str) -> str:
        """A summary of earlier messages, which may repeat what a tool said."""
        [checked], _ = self._check("a summary", [text], [""], self._checks(self._handoff.max_chars), self._step_outputs)
        return checked

    def instructions(self, text: str) -> str:
        """The user's own words, unchecked. They may quote an agent's output, so what was put back is hidden again."""
        return self.hidden.hide_again(text) if self._handoff.redact else text

    def answer(self, text: str) -> str:
        """What this call's model wrote, with hidden values put back."""
        written = self.hidden.restore_answer(text)
        if self._handoff.redact:
            self._run.written.add_from(self.frame, written)
        return written

    def note_written(self, data: Json) -> None:
        """Note text or data that this call's model wrote, which need not be searched for secrets."""
        if not self._handoff.redact:
            return
        for text, _ in strings_in(data):
            self._run.written.add_from(self.frame, text)

    def note_roles(self, data: Json) -> None:
        """Note whatever looks like a message in data that this call's model wrote."""
        if isinstance(data, dict):
            if "role" in data:
                self._run.written_roles.add(digest(data))
                require_replay(self.frame)
            data = list(data.values())
        if isinstance(data, list):
            for item in data:
                self.note_roles(item)

    def is_written(self, message: Json) -> bool:
        """Whether a model of this run wrote this mapping, role and all."""
        roles = self._run.written_roles
        return bool(roles) and digest(message) in roles

    def _checks(self, max_chars: int, hint: str = "") -> Checks:
        handoff = self._handoff
        scan = handoff.scan or LEAST_POLICY.get(self.frame) is not None
        return Checks(clean=handoff.clean, redact=handoff.redact, scan=scan, max_chars=max_chars, hint=hint)

    def _check(
        self, what: str, texts: list[str], names: list[str], checks: Checks, sources: Sources
    ) -> tuple[list[str], bool]:
        """The checked texts, and whether they are whole: none was cut or withheld."""
        found = self._run.texts.screen(texts, names, checks, self._earlier, sources)
        self._earlier = [*self._earlier, *found.texts]
        if self.hidden and self.frame.runtime.folds:  # any later request or answer may have a value put back or hidden
            self.frame.runtime.folds.stop()
        if found.cleaned:
            self.frame.warn(f"invisible characters were removed from {what}")
        if found.redacted:
            self.frame.warn(f"a secret was redacted from {what}")
        if found.cut_from:
            self.frame.warn(f"{what} was cut from {found.cut_from:,} characters to {checks.max_chars:,}")
        for index, quote in found.overrides.items():
            found.texts[index] = self._contain(found.texts[index], what, quote)
        withheld = bool(found.overrides) and self._policy() == "quarantine"
        return found.texts, not (found.cut_from or withheld)

    def _policy(self) -> Policy:
        default: Policy = "quarantine" if self._writes else "warn"
        least = LEAST_POLICY.get(self.frame) or "warn"
        return max(self._handoff.policy or default, least, key=POLICIES.index)

    def _contain(self, text: str, what: str, quote: str) -> str:
        policy = self._policy()
        problem = f'{what} tries to override instructions ("{quote}")'
        if policy == "fail":
            raise Blocked(problem, fix='Check where it came from, or use the handoff policy "warn" or "quarantine".')
        if policy == "quarantine":
            self.frame.warn(f"{problem}, and was withheld")
            return WITHHELD
        self.frame.warn(f"{problem}, and was fenced as untrusted")
        fences_once = self.frame.runtime.format > 1  # the requests in older runs have a fence for each turn
        return text if fences_once and is_fenced(text) else fenced(text)

    def _step_outputs(self) -> Iterator[str]:
        """The text that the user's steps have returned in this run so far, the nearest first."""
        if not RESTORE_SECRETS.get(self.frame):
            return
        for frame in self.frame.lineage():
            yield from _outputs_of_steps(child for child in reversed(frame.children) if isinstance(child, Result))
            if frame.folded:
                yield from _outputs_of_folded(frame.folded)


def _outputs_of_steps(results: Iterable[Result[Any]]) -> Iterator[str]:
    for result in results:
        if result.ok and _is_users_step(result._flow):
            with suppress(NotRecordable):
                yield _all_text(plain(result.best))
        if isinstance(result.steps, FoldedSteps):
            yield from _outputs_of_steps(reversed(result.steps.made()))
            yield from _outputs_of_folded(result.steps.folded)
        else:
            yield from _outputs_of_steps(reversed(result.steps))


def _outputs_of_folded(items: FoldedResults) -> Iterator[str]:
    """It takes a replay of the items, unless they are steps themselves or cannot have called one."""
    places = [place for place in items.outputs if place < items.reached]
    if _is_users_step(items.flow):
        yield _all_text(plain([items.outputs[place] for place in places]))
    elif _may_call_a_step(items.flow):
        yield from _outputs_of_steps(map(items.result_at, places))


def _may_call_a_step(flow: AnyFlow) -> bool:
    return _is_users_step(flow) or flow.runs_own_code or any(map(_may_call_a_step, flow.children))


def _is_users_step(flow: object) -> bool:
    if isinstance(flow, Tool):
        return flow.is_users_own and isinstance(flow, Step)
    return type(flow) is Step


def _all_text(data: Json) -> str:
    return "\n".join(text for text, _ in strings_in(data))


def missed_material(result: Result[Any]) -> bool:
    """Inside a flow: whether any of the input of an agent in this call was cut or withheld."""
    return any(f"{path}/".startswith(f"{result.path}/") for path in _run_of(here()).missed_material)


def screened(data: Json, screen: Screen) -> Json:
    """JSON with every string in it checked."""
    found = list(strings_in(data))
    checked = iter(screen.handoffs([text for text, _ in found], [name for _, name in found]))
    return map_strings(data, lambda _: next(checked))
