"""A run's records, indexed for resuming it."""

from __future__ import annotations

import math
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from ..core.store import Record
from ..core.usage import Usage
from ..core.values import Json
from .bulk import in_bulk


class History:
    """What earlier attempts at a run did. Records are taken out as the resumed flow asks for them."""

    @in_bulk()
    def __init__(self, records: Sequence[Record]) -> None:
        self.outline: Json = None
        self.input: Json = None
        self.modes: set[str] = set()
        self.calls: dict[str, Record] = {}
        self.fingerprints: dict[str, str] = {}
        """Of the calls made since the definition last changed."""
        self.expected: defaultdict[str, dict[str, int]] = defaultdict(dict)
        """For each `@flow` function, the paths that it is sure to call again, with their places."""
        self.ends: dict[str, tuple[int, Record]] = {}
        self.begins: dict[str, Record] = {}
        self.outcomes: dict[str, tuple[int, Record]] = {}
        self.unfinished: dict[str, Record] = {}
        """Effects that began and were cut off, and questions that are still open."""
        self.events: set[str] = set()
        self.edits: dict[str, Record] = {}
        self.charges: defaultdict[str, list[Usage]] = defaultdict(list)
        """For each call, what it and the calls below it used."""
        for place, record in enumerate(records):
            self.add(place, record)
        for record in spending(records):
            assert record.usage
            for call in self._lineage(record.parent):
                self.charges[call.key].append(record.usage)

    def add(self, place: int, record: Record) -> None:
        key = record.key
        match record.type:
            case "call":
                self.calls[key], self.fingerprints[key] = record, record.digest
                self.ends.pop(key, None)
                if record.parent and self.calls[record.parent].kind == "FlowFunction":
                    self.expected[record.parent].setdefault(record.path, place)
            case "end":
                self.ends[key] = place, record
            case "begin":
                self.begins[key] = self.unfinished[key] = record
                self.outcomes.pop(key, None)
            case "outcome":
                if record.status != "skipped":
                    self.outcomes[key] = place, record
                if record.status != "cancelled":
                    self.unfinished.pop(key, None)
            case "event":
                self.events.add(key)
            case "void":
                if record.kind == "retry":
                    self._expect_nothing_after(record.value)
                for voided in record.value:
                    _, outcome = self.outcomes.pop(voided, (0, None))
                    if outcome and outcome.status == "failed" and outcome.value.get("partial"):
                        self.unfinished[voided] = self.begins[voided]  # it did some of its work, so a retry asks first
                    self.ends.pop(voided, None)
                    if record.kind == "replaced":
                        self.unfinished.pop(voided, None)
            case "edit":
                self.edits[key] = record
            case "mode":
                self.modes.add(record.kind)
            case "outline":
                self.outline, self.input, self.fingerprints = record.value, record.data, {}
                self.expected.clear()

    def _expect_nothing_after(self, retried: Sequence[str]) -> None:
        """What a flow did about a failure, it may not do once that has been tried again."""
        places = [table[key][0] for table in (self.outcomes, self.ends) for key in retried if key in table]
        first = min(places, default=math.inf)
        for paths in self.expected.values():
            while paths and next(reversed(paths.values())) > first:
                paths.popitem()

    def open_questions(self) -> list[str]:
        return [key for key, begin in self.unfinished.items() if begin.kind == "question" and key not in self.outcomes]

    def absorbed_failures(self) -> list[str]:
        return [key for _, end in self.ends.values() for key in (end.data or {}).get("causes", ())]

    def done(self, key: str) -> Record | None:
        """The effect's outcome, if it completed and nothing has asked for it yet."""
        _, outcome = self.outcomes.get(key, (0, None))
        return outcome if outcome and outcome.status == "completed" else None

    def like(self, path: str, digest: str, *, anywhere: bool) -> Record | None:
        """The start of an effect that completed, that nothing has asked for, and that was this very request."""
        return _first(self._by_request.get((None if anywhere else _without_repeats(path), digest)), self.done)

    def side_effect_at(self, path: str, *, exactly: bool) -> Record | None:
        """The start of a side effect at a path that nothing has asked for. Unless `exactly`, `a#2` counts as `a`."""
        begins = self._side_effects.get((exactly, path if exactly else _without_repeats(path)))
        return _first(begins, lambda key: self.done(key) or key in self.unfinished)

    @cached_property
    def _by_request(self) -> dict[tuple[str | None, str], deque[Record]]:
        index: dict[tuple[str | None, str], deque[Record]] = defaultdict(deque)
        for begin in self.begins.values():
            path = None if begin.status == "once" else _without_repeats(self.calls[begin.parent].path)
            index[path, begin.digest].append(begin)
        return index

    @cached_property
    def _side_effects(self) -> dict[tuple[bool, str], deque[Record]]:
        index: dict[tuple[bool, str], deque[Record]] = defaultdict(deque)
        for begin in self.begins.values():
            if begin.status == "once":
                index[True, path := self.calls[begin.parent].path].append(begin)
                index[False, _without_repeats(path)].append(begin)
        return index

    @cached_property
    def cut_off_inside(self) -> dict[str, Record]:
        """For each call, a side effect that was cut off in one of the calls below it."""
        cut_off = (begin for begin in self.unfinished.values() if begin.status == "once")
        return {call.key: begin for begin in cut_off for call in self._lineage(self.calls[begin.parent].parent)}

    def _lineage(self, key: str) -> Iterator[Record]:
        while call := self.calls.get(key):
            yield call
            key = call.parent


def _first(begins: deque[Record] | None, unclaimed: Callable[[str], object]) -> Record | None:
    while begins and not unclaimed(begins[0].key):
        begins.popleft()
    return begins[0] if begins else None


def spending(records: Iterable[Record]) -> list[Record]:
    """The records whose usage counts: outcomes, and the estimates of requests that a crash left without one."""
    spent, in_flight = [], dict[str, Record]()
    for record in records:
        if record.type == "begin" and record.usage:
            if lost := in_flight.get(record.key):
                spent.append(lost)
            in_flight[record.key] = record
        elif record.type == "outcome":
            if record.kind != "reservation":
                in_flight.pop(record.key, None)
            if record.usage:
                spent.append(record)
    return spent + list(in_flight.values())


def _without_repeats(path: str) -> str:
    return re.sub(r"#\d+(?=/|$)", "", path)
