"""The effects of this attempt that may or may not have happened, and which later effect would repeat one of them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from ..core.folds import require_replay
from ..core.frame import Frame
from ..core.runtime import EffectRequest
from ..core.values import Json, digest

DOUBTS_KEY = "doubts"
"""Under which a session's turn carries those of the turns before it."""
_MOST_COMPARED = 32
"""Of the latest identical effects in doubt at other places, so that a fan-out full of them takes linear time."""


@dataclass(frozen=True, eq=False)
class _Doubt:
    key: str
    slot: str
    """Its place, with its key added if another doubt about the same request has that place."""
    branches: Mapping[Frame, tuple[Frame, object]]
    """For each call around the effect: its child on the way there, and what that child was to report its end to."""


class Doubts:
    """An effect repeats one in doubt if it is the same request, and is made at the same place or in its stead.

    In its stead means after the branch with the first has ended, as in a next round, a next tier or an `except` block.
    Another branch of one fan-out, or a task that ran alongside, has work of its own that only looks the same.
    """

    def __init__(self) -> None:
        self._by_request: dict[str, dict[str, _Doubt]] = {}
        self._inherited: dict[str, list[str]] = {}

    def inherit(self, doubts: Mapping[str, Sequence[str]]) -> None:
        """Take over those of earlier runs: by `across_runs` of a request, the idempotency key of each."""
        self._inherited = {request: list(keys) for request, keys in doubts.items()}

    def has_met_any(self) -> bool:
        """Whether this attempt has left an effect in doubt, or has come to repeat one."""
        return bool(self._by_request)

    def repeated_by(self, request: EffectRequest) -> str:
        """The key of the effect in doubt that this one would repeat, or nothing."""
        doubt = self._find_or_adopt(request) or next(self._candidates(request), None)
        return doubt.key if doubt else ""

    def add(self, request: EffectRequest) -> None:
        """The effect timed out or was cut off. If it was itself a repeat, the first one stays the one in doubt."""
        if not self._find_or_adopt(request):
            self._note(request, request.key)

    def _note(self, request: EffectRequest, key: str) -> _Doubt:
        branches = {call.parent: (call, call.group) for call in request.frame.lineage() if call.parent}
        doubts = self._by_request.setdefault(_content(request), {})
        place = _place(request)
        doubt = _Doubt(key, f"{place}#{key}" if place in doubts else place, branches)
        doubts[doubt.slot] = doubt
        return doubt

    def settle(self, request: EffectRequest) -> None:
        """The effect has completed, which ends the doubt about the one that it repeats."""
        doubt = self._find_or_adopt(request)
        if doubt:
            del self._by_request[_content(request)][doubt.slot]
            require_replay(request.frame)

    def _find_or_adopt(self, request: EffectRequest) -> _Doubt | None:
        """The doubt that this effect's outcome bears on. That of a twin which ran alongside it is not one."""
        if not (self._by_request or self._inherited):
            return None
        own = (doubt for doubt in self._candidates(request) if not _ran_alongside(request.frame, doubt))
        return next(own, None) or self._adopt(request)

    def _adopt(self, request: EffectRequest) -> _Doubt | None:
        """The first request that is the same as an inherited one takes its place, as if that had been made here."""
        if not self._inherited:
            return None
        keys = self._inherited.get(across_runs(request.frame.path, request.effect.kind, request.effect.input))
        return self._note(request, keys.pop(0)) if keys else None

    def _candidates(self, request: EffectRequest) -> Iterator[_Doubt]:
        """The doubts about the same request at its place, and then those in whose stead it is made."""
        if not self._by_request:
            return
        doubts = self._by_request.get(_content(request), {})
        place = _place(request)
        if place in doubts:
            yield doubts[place]
        for doubt in islice(reversed(doubts.values()), _MOST_COMPARED):
            if doubt.slot == f"{place}#{doubt.key}" or _stands_in(request.frame, doubt):
                yield doubt


def across_runs(path: str, kind: str, input: Json) -> str:
    """What identifies a request in any run. Its call's name counts, but not who made that call or with which code."""
    name = re.sub(r"(\[.*\])?(#\d+)?$", "", path.rpartition("/")[2])
    return digest([name, kind, input])


def _content(request: EffectRequest) -> str:
    return digest([request.frame.flow.name, request.effect.kind, request.effect.input])


def _place(request: EffectRequest) -> str:
    """The path without the numbers of repeats."""
    return re.sub(r"#\d+(?=/|$)", "", request.frame.path)


def _stands_in(frame: Frame, doubt: _Doubt) -> bool:
    branches = _where_they_part(frame, doubt)
    if branches is None:
        return False
    earlier, group, later = branches
    one_group_started_both = group is not None and group is later.group
    return not one_group_started_both and _had_ended(earlier, later)


def _ran_alongside(frame: Frame, doubt: _Doubt) -> bool:
    branches = _where_they_part(frame, doubt)
    if branches is None:
        return False
    earlier, _, later = branches
    return earlier is not later and not _had_ended(earlier, later)


def _where_they_part(frame: Frame, doubt: _Doubt) -> tuple[Frame, object, Frame] | None:
    """In the innermost call around both: the doubt's branch, what it was to report its end to, and the frame's."""
    for later in frame.lineage():
        if later.parent and later.parent in doubt.branches:
            return (*doubt.branches[later.parent], later)
    return None


def _had_ended(earlier: Frame, later: Frame) -> bool:
    return earlier.result is not None and later.index >= earlier.next_index
