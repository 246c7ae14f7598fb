"""Matching what a resumed flow asks for with what the journal has, and noticing where it goes another way."""

from __future__ import annotations

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..core.frame import Frame, here, numbered
from ..core.values import hashed
from .history import FLOW_FUNCTION, History, stem_of
from .orphans import Orphans
from .records import Placed

_ONLY_NOTES = ("value", "clock", "random")
"""Effects whose absence from the journal does not show that a flow has gone another way."""


class Claims:
    """Which entries of the journal this attempt has claimed, and which it has abandoned.

    An entry is *claimed* when the flow makes it again. It is *abandoned* when the call that made it has passed its
    place without doing so: that call has ended, has claimed a later entry, or has made one that the journal does not
    have. This can be a matter of timing, so an abandoned entry can still be claimed. But once the run has settled, a
    side effect in one is the sign of a false footing.
    """

    def __init__(self, history: History) -> None:
        self.history = history
        self.claimed: set[str] = set()
        self.abandoned: dict[str, None] = {}
        self.orphans = Orphans(history)
        """The side effects in abandoned entries."""
        self.in_order_abandoned: list[str] = []
        """Every entry that has been abandoned, also if it was claimed after that."""

    def claim(self, key: str) -> None:
        """The flow has made this entry again."""
        self.claimed.add(key)
        if self.abandoned:
            self.abandoned.pop(key, None)
            if self.orphans and key not in self.history.nested:
                for below in (key, *self.history.below(key)):
                    self.orphans.discard(below)

    def abandon(self, key: str) -> None:
        """The flow has passed this entry by, and with it the side effects in it."""
        if key in self.claimed or key in self.abandoned:
            return
        self.abandoned[key] = None
        if self.history.side_effects or self.history.left_out:
            for below in (key, *self.history.below(key)):
                if below in self.history.side_effects and below not in self.claimed:
                    self.orphans.add(below)
        self.in_order_abandoned.append(key)


@dataclass
class _Family:
    """The identical entries of one call."""

    members: list[str]
    """Those that the journal has, in the order in which the call makes them."""
    first: str
    recorded: deque[str]
    """The members that have not been given out."""
    next_number: int


@dataclass
class Cursor:
    """Follows one call through the entries that it made in earlier attempts.

    When a failed item of a loop is tried again, the loop does for that item what it has done for the others, and only
    then comes to their records. While it is *catching up* in this way, what it makes is new, yet abandons nothing.
    """

    call: str
    entries: list[str]
    claims: Claims
    retried: set[str]
    """The entries of the whole journal in which something is or was tried again."""
    record: Callable[[Placed], None]
    passed: int = 0
    """How many entries, from the first on, are claimed or abandoned."""
    last: str = ""
    """The entry that the call made last."""
    _catching_up_in: asyncio.Task[Any] | None = None
    """The task with the loop. What the call's other tasks make meanwhile is no part of its item."""
    _retried_at: int = 0
    _stems_seen: set[str] = field(default_factory=set)
    _families: dict[str, _Family] = field(default_factory=dict)

    @property
    def catching_up(self) -> bool:
        """Whether the code that is running is doing for a retried item what it has done for the others."""
        return self._catching_up_in is not None and self._catching_up_in is asyncio.current_task()

    def key_for(self, name: str, first: str, number: int, side_by_side: bool) -> str:
        """The key of what the call makes now. `side_by_side` is for one that a `Group` starts."""
        history = self.claims.history
        key = self._choose(first) if self.retried or history.moved else numbered(first, number)
        if key in history.started_at:
            self._claim(key, side_by_side)
        else:
            self._make_new(key, name, side_by_side)
        self.last = key
        return key

    def abandon_rest(self) -> None:
        """The call will make none of the entries that it has not come to."""
        self._pass(len(self.entries))

    def _pass(self, end: int) -> None:
        for key in self.entries[self.passed : end]:
            self.claims.abandon(key)
        self.passed = max(self.passed, end)

    def _claim(self, key: str, side_by_side: bool) -> None:
        history = self.claims.history
        if history.parents[key] != self.call:  # it had moved away, and the definition has been changed back
            self.record(Placed(key, 0.0, self.call, self.last))
        self.claims.claim(key)
        is_next = self.passed < len(self.entries) and self.entries[self.passed] == key
        if side_by_side and self._only_namesakes_conflict():
            if key in history.placed:
                self._abandon_namesakes(history.name_of(key))
        elif key in history.passed_by:
            self.abandon_rest()  # which includes what was done in its place
        elif not is_next:
            self._pass(self._indexes.get(key, 0))
        while self.passed < len(self.entries) and self.entries[self.passed] in self.claims.claimed:
            self.passed += 1
        if self.retried:
            stem = stem_of(history.name_of(key))
            self._stems_seen.add(stem)
            if key in self.retried:
                self._catching_up_in = asyncio.current_task() if self._stem_counts[stem] > 1 else None
                self._retried_at = history.retried_at.get(key, 0)
            elif key not in history.placed:  # as opposed to one that was placed while catching up before
                self._catching_up_in = None

    def _make_new(self, key: str, name: str, side_by_side: bool) -> None:
        if self.passed == len(self.entries):
            return
        if side_by_side and self._only_namesakes_conflict():
            self._abandon_namesakes(name)
        elif self.catching_up and self._is_part_of_an_item(stem_of(name)):
            next_item = self._next_item() or self.passed
            if next_item > self.passed:  # what the loop did for this item because it had failed
                self.last = self.entries[next_item - 1]
                self._pass(next_item)
        elif name not in _ONLY_NOTES:
            # It is recorded after all that it abandons, so a later attempt that claims it abandons those again.
            self.abandon_rest()
            return
        self.record(Placed(key, 0.0, self.call, self.last))

    def _only_namesakes_conflict(self) -> bool:
        """Whether this is a pattern that starts what a retry has made possible, as a Dag does, in whatever order."""
        return self.call in self.retried and not self.claims.history.changes_allowed

    def _abandon_namesakes(self, name: str) -> None:
        for namesake in self._by_name.get(name, ()):
            self.claims.abandon(namesake)

    def _is_part_of_an_item(self, stem: str) -> bool:
        """Whether the loop has made such an entry for another item, and this does not replace the next one due."""
        due = self.entries[self._next_item() or self.passed]
        return stem in self._stem_counts and stem != stem_of(self.claims.history.name_of(due))

    def _next_item(self) -> int | None:
        """The index at which the loop comes round again: that of the first entry ahead of a kind that it has made."""
        history = self.claims.history
        for index in range(self.passed, len(self.entries)):
            if stem_of(history.name_of(self.entries[index])) in self._stems_seen:
                return index
        return None

    # Identical entries

    def _choose(self, first: str) -> str:
        """Which of its identical entries the call means, where retries and moves have made that more than a count."""
        family = self._families.get(first) or self._gather(first)
        recorded = family.recorded
        while recorded and recorded[0] in self.claims.claimed:
            recorded.popleft()
        if not recorded or self._belongs_to_a_later_item(recorded[0], family):
            return self._next_unused(family)
        success = self._made_good_by(family)
        if success:
            recorded.remove(success)
            self.record(Placed(success, 0.0, self.call, self.last))
            return success
        return recorded.popleft()

    def _gather(self, first: str) -> _Family:
        history = self.claims.history
        recorded: list[str] = []
        while (key := self._numbered(first, len(recorded))) in history.started_at:
            recorded.append(key)
        in_order = sorted(recorded, key=lambda key: self._indexes.get(key, len(self.entries)))
        family = self._families[first] = _Family(in_order, first, deque(in_order), len(recorded))
        return family

    def _numbered(self, first: str, number: int) -> str:
        key = numbered(first, number)
        return self.claims.history.moved.get(key, key)

    def _next_unused(self, family: _Family) -> str:
        key = self._numbered(family.first, family.next_number)
        family.next_number += 1
        while key in self.claims.claimed:
            key = hashed(key, "again")
        return key

    def _belongs_to_a_later_item(self, key: str, family: _Family) -> bool:
        """Whether the loop makes such an entry once for each item, and that one was made for an item still to come.

        Saying so wrongly would repeat it, so it takes two of them, with the start of another item in between.
        """
        history = self.claims.history
        next_item = self._next_item() if self.catching_up else None
        if next_item is None or self._indexes.get(key, 0) <= next_item or len(family.members) < 2:
            return False
        if self.last in family.members or _has_other_tasks(here()):
            return False  # what lies between two of them is then no sign of another item
        if history.started_at[key] > self._retried_at:
            return False  # it was made after the retry, so for this very item or after the loop
        first_of_item = history.start_of(self.entries[next_item])
        if first_of_item is None or first_of_item.cleanup:
            return False
        stem = stem_of(history.name_of(first_of_item.key))
        between = self.entries[self._indexes.get(family.members[0], 0) : self._indexes.get(family.members[-1], 0)]
        return any(stem_of(history.name_of(entry)) == stem for entry in between)

    def _made_good_by(self, family: _Family) -> str | None:
        """The success that an identical call had after the failure which is due to be tried again.

        The flow, or its model, has then done its own retrying. It gets that success first, and so has no need to try
        again. In a `@flow`, identical calls with several successes are the items of a loop, which each keep their own.
        """
        history = self.claims.history
        recorded = family.recorded
        if recorded[0] not in history.retried_at or recorded[0] in history.ends:
            return None
        successes = [key for key in recorded if history.completed(key)]
        if not successes or not any(key in history.side_effects for key in history.below(successes[0])):
            return None
        if history.calls[self.call].kind != FLOW_FUNCTION:
            return successes[0]
        had_one_before = any(key in self.claims.claimed and history.completed(key) for key in family.members)
        return successes[0] if successes == [recorded[-1]] and not had_one_before else None

    @cached_property
    def _indexes(self) -> dict[str, int]:
        return {key: index for index, key in enumerate(self.entries)}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        by_name: dict[str, list[str]] = {}
        for key in self.entries:
            by_name.setdefault(self.claims.history.name_of(key), []).append(key)
        return by_name

    @cached_property
    def _stem_counts(self) -> Counter[str]:
        return Counter(stem_of(self.claims.history.name_of(key)) for key in self.entries)


def _has_other_tasks(frame: Frame) -> bool:
    """Whether a call's entries may be those of several tasks, interleaved."""
    return asyncio.current_task() is not frame.task or any(not task.done() for task in frame.own_tasks or ())
