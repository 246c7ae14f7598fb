"""A run's records, indexed for resuming it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from ..core.store import Record
from ..core.usage import Usage
from ..core.values import Json


class History:
    """What earlier attempts at a run did. Records are taken out as the resumed flow asks for them."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.outline: Json = None
        self.input: Json = None
        self.modes: set[str] = set()
        self.calls: dict[str, Record] = {}
        self.fingerprints: dict[str, str] = {}
        """Of the calls made since the definition last changed."""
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
            call = self.calls.get(record.parent)
            while call:
                self.charges[call.key].append(record.usage)
                call = self.calls.get(call.parent)

    def add(self, place: int, record: Record) -> None:
        key = record.key
        match record.type:
            case "call":
                self.calls[key], self.fingerprints[key] = record, record.digest
                self.ends.pop(key, None)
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

    def open_questions(self) -> list[str]:
        return [key for key, begin in self.unfinished.items() if begin.kind == "question" and key not in self.outcomes]

    def absorbed_failures(self) -> list[str]:
        return [key for _, end in self.ends.values() for key in (end.data or {}).get("causes", ())]

    def done(self, key: str) -> Record | None:
        """The effect's outcome, if it completed and nothing has asked for it yet."""
        _, outcome = self.outcomes.get(key, (0, None))
        return outcome if outcome and outcome.status == "completed" else None

    def at(self, path: str) -> Iterable[Record]:
        """The effects that began at a path, whatever their keys. A repeat, such as `a#2`, has the path of `a`."""
        return self._by_path.get(_without_repeats(path), ())

    def like(self, path: str, digest: str) -> Iterable[Record]:
        return self._by_request.get((_without_repeats(path), digest), ())

    @cached_property
    def _by_path(self) -> dict[str, list[Record]]:
        index = defaultdict(list)
        for key, begin in self.begins.items():
            if (key in self.outcomes or key in self.unfinished) and (call := self.calls.get(begin.parent)):
                index[_without_repeats(call.path)].append(begin)
        return index

    @cached_property
    def _by_request(self) -> dict[tuple[str, str], list[Record]]:
        index = defaultdict(list)
        for path, begins in self._by_path.items():
            for begin in begins:
                index[path, begin.digest].append(begin)
        return index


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
