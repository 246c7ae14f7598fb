"""A run's records, indexed for resuming it."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from ..core.questions import question_id
from ..core.usage import Usage
from ..core.values import hashed
from .records import (
    GAP,
    WAITS,
    Abandoned,
    Acknowledged,
    CallEnded,
    CallStarted,
    Defined,
    Edited,
    EffectBegun,
    EffectEnded,
    EventNoted,
    LeftOut,
    Marked,
    Placed,
    Record,
    Restarted,
    Voided,
)

FLOW_FUNCTION = "FlowFunction"
"""The `kind` of a call of a `@flow`."""
REFUSED_MAIL = "refused_mail"
"""The name of the event which says that a signal or an answer did not fit."""


class History:
    """What earlier attempts at a run did. It only states facts: `Matcher` follows what this attempt makes of them.

    A *position* is a record's number in the journal. An *entry* is a call or an effect that a call's code made.
    """

    definition: Defined

    def __init__(self, records: Sequence[Record], whole_records: Callable[[], Sequence[Record]] = tuple) -> None:
        """`whole_records` is needed if `records` are from a lean reading, which may have left items out."""
        self.calls: dict[str, CallStarted] = {}
        self.ends: dict[str, CallEnded] = {}
        self.begins: dict[str, EffectBegun] = {}
        self.outcomes: dict[str, EffectEnded] = {}
        self.started_at: dict[str, int] = {}
        """The position at which each entry was first recorded, in that order."""
        self.ended_at: dict[str, int] = {}
        """The position of each end and outcome."""
        self.cancelled_at: dict[str, int] = {}
        """The position at which a call or an effect was first cancelled, unless it has gone on since."""
        self.cut_off_at: dict[str, int] = {}
        """The position at which an effect last wound down after a cancellation."""
        self.parents: dict[str, str] = {}
        self.nested: set[str] = set()
        """The calls that were made from inside an effect, such as a step, whose record answers for them."""
        self.unfinished: dict[str, EffectBegun] = {}
        """Effects that began and may or may not have happened, and questions that are still open."""
        self.side_effects: set[str] = set()
        """Those that have happened, or may have."""
        self.passed_by: set[str] = set()
        """The entries that an attempt had abandoned when it did a side effect."""
        self.acknowledged: set[str] = set()
        self.repeated: set[str] = set()
        self.settled_for: set[str] = set()
        """The effects about which a "repeat" question has been answered."""
        self.retried_at: dict[str, int] = {}
        """The position at which each failure was last voided, so that it is tried again."""
        self.ended_the_run_at: dict[str, int] = {}
        """The same, for those that were voided because the run failed over them."""
        self.questions_about: dict[str, str] = {}
        """The key of the runtime's own latest question about something, until that has begun."""
        self.moved: dict[str, str] = {}
        """From a key that a call or an effect would have, to that of the record which has moved there."""
        self.scopes: dict[str, str] = {}
        """Of the calls that were begun afresh."""
        self.fingerprints: dict[str, str] = {}
        """Of the calls made since the definition last changed."""
        self.expected: defaultdict[str, dict[str, int]] = defaultdict(dict)
        """For each `@flow` function, the paths that it is sure to call again, with their positions."""
        self._paths_are_renumbered = False
        self.question_keys: dict[str, str] = {}
        """By the questions' ids."""
        self.answer_rounds: Counter[str] = Counter()
        """By its id, how often a question has needed an answer."""
        self.mail_used: set[int] = set()
        self.events: set[str] = set()
        self.edits: dict[str, Edited] = {}
        self.changes_allowed = False
        self.length = 0
        self._entries: defaultdict[str, list[str]] = defaultdict(list)
        self.placed: set[str] = set()
        """The entries whose place among their siblings is not that of their first record."""
        self._placements: defaultdict[str, list[tuple[int, Placed]]] = defaultdict(list)
        self._open_effects: dict[str, str] = {}
        self.left_out: dict[str, list[LeftOut]] = {}
        """By their calls, the folded items that nothing here tells of. They are read if the call's entries are."""
        self._whole_records = whole_records
        self._length_when_read = len(records)
        for record in records:
            if record is GAP:
                self.length += 1
            else:
                self.add(record)
        self.entries_in_order = list(self.started_at)
        self.charges = self._charges([record for record in records if record is not GAP])
        """For each call, what it and the calls below it used."""

    def add(self, record: Record) -> None:
        """Take in the next record."""
        position = self.length
        self.length += 1
        match record:
            case CallStarted():
                self._add_call(record, position)
            case CallEnded():
                self.ends[record.key] = record
                self._note_end(record, position)
            case EffectBegun():
                self._add_begin(record, position)
            case EffectEnded():
                self._add_outcome(record, position)
            case EventNoted():
                self.events.add(record.key)
                if record.kind == REFUSED_MAIL:
                    self.mail_used.add(record.value["number"])
                    self.answer_rounds[record.value["name"]] += 1
            case LeftOut() if record.outputs:
                self.left_out.setdefault(record.key, []).append(record)
            case Voided():
                self._void(record, position)
            case Placed():
                self._place(record, position)
            case Abandoned():
                self.passed_by.update(record.keys)
            case Acknowledged():
                self.acknowledged.update(record.keys)
                self.repeated.add(record.repeated)
                self.settled_for.add(record.key)
                self.expected.clear()  # a person has let the run go another way
            case Restarted():
                self._restart(record.key, position)
            case Edited():
                self.edits[record.key] = record
            case Marked():
                self.changes_allowed |= record.kind == "changes"
            case Defined():
                self.definition = record
                self.fingerprints.clear()
                self.expected.clear()

    def _add_entry(self, key: str, parent: str, position: int) -> None:
        self.started_at.setdefault(key, position)
        if key not in self.parents:
            self.parents[key] = parent
            self._entries[parent].append(key)

    def _add_call(self, call: CallStarted, position: int) -> None:
        self._add_entry(call.key, call.parent, position)
        self.calls[call.key] = call
        self.fingerprints[call.key] = call.digest
        self.ends.pop(call.key, None)
        if call.parent in self._open_effects:
            self.nested.add(call.key)
        parent = self.calls.get(call.parent)
        if parent and parent.kind == FLOW_FUNCTION and not call.cleanup and not self._paths_are_renumbered:
            self.expected[call.parent].setdefault(call.path, position)

    def _add_begin(self, begin: EffectBegun, position: int) -> None:
        key = begin.key
        self.begins[key] = begin
        self.unfinished[key] = begin
        self.outcomes.pop(key, None)
        if begin.kind == "question":
            self.question_keys[question_id(key)] = key
            self.answer_rounds[question_id(key)] += 1
        if begin.about:
            self.questions_about[begin.about] = key
            return
        self.questions_about.pop(f"repeat:{key}", None)
        self.settled_for.discard(key)
        self._add_entry(key, begin.parent, position)
        if begin.kind not in WAITS:
            self._open_effects[begin.parent] = key
        if begin.status in ("once", "keyed"):
            self.side_effects.add(key)
        if self.cancelled_at:
            for going_on in (key, *self.lineage(begin.parent)):
                self.cancelled_at.pop(going_on, None)

    def _add_outcome(self, outcome: EffectEnded, position: int) -> None:
        key = outcome.key
        self._open_effects.pop(outcome.parent, None)
        if outcome.mail:
            self.mail_used.add(outcome.mail)
        if outcome.status in ("cancelled", "skipped"):
            self.cut_off_at[key] = position
        if outcome.status != "skipped":
            self.outcomes[key] = outcome
            self._note_end(outcome, position)
        if outcome.kind == "reservation":
            return  # it never began, so whatever was known of an earlier try still holds
        if outcome.status != "cancelled" and not is_partial(outcome):
            self.unfinished.pop(key, None)
        begin = self.begins.get(key)
        may_have_happened = outcome.status == "completed" or key in self.unfinished
        if not may_have_happened or (begin and begin.status == "keyed" and not outcome.keyed):
            self.side_effects.discard(key)

    def _note_end(self, end: CallEnded | EffectEnded, position: int) -> None:
        self.ended_at[end.key] = position
        if end.status == "cancelled":
            self.cancelled_at.setdefault(end.key, position)
        elif self.cancelled_at:
            self.cancelled_at.pop(end.key, None)

    def _void(self, voided: Voided, position: int) -> None:
        if voided.kind in ("retry", "retry_failed"):
            self._expect_nothing_after(voided.keys)
            self.retried_at.update(dict.fromkeys(voided.keys, position))
        if voided.kind == "retry_failed":
            self._paths_are_renumbered = True  # by what a loop now does for an item that had failed
        if voided.kind == "retry":
            self.ended_the_run_at.update(dict.fromkeys(voided.keys, position))
        for key in voided.keys:
            if key in self.outcomes and key not in self.unfinished:
                self.side_effects.discard(key)  # its flow has blamed it, as for a command that exits with an error
            self.outcomes.pop(key, None)
            self.ends.pop(key, None)
            self.cancelled_at.pop(key, None)
            if voided.kind == "replaced":
                self.unfinished.pop(key, None)
                self.side_effects.discard(key)

    def _expect_nothing_after(self, retried: Sequence[str]) -> None:
        """What a flow did about a failure, it may not do once that has been tried again."""
        first = min((self.ended_at[key] for key in retried if key in self.ended_at), default=math.inf)
        for paths in self.expected.values():
            while paths and next(reversed(paths.values())) > first:
                paths.popitem()

    def _place(self, placed: Placed, position: int) -> None:
        key = placed.key
        if self.parents.get(key) != placed.parent:
            self.parents[key] = placed.parent
            self._entries[placed.parent].append(key)
        self.placed.add(key)
        self._placements[placed.parent].append((position, placed))
        if placed.instead_of:
            self.moved[placed.instead_of] = key

    def _restart(self, call: str, position: int) -> None:
        self.scopes[call] = hashed(call, "afresh", str(position))
        for key in [f"{call}:timeout", *self.below(call)]:
            self.outcomes.pop(key, None)
            self.side_effects.discard(key)
        self._entries.pop(call, None)
        self._placements.pop(call, None)
        self.expected.pop(call, None)

    def _charges(self, records: Sequence[Record]) -> dict[str, list[Usage]]:
        charges: defaultdict[str, list[Usage]] = defaultdict(list)
        for call, usages in spending(records):
            for key in self.lineage(call):
                charges[key] += usages
        return charges

    def _read_left_out(self, call: str) -> None:
        """Take in the folded items of a call after all. They simply went well, so these tables are all they are in."""
        del self.left_out[call]
        whole = self._whole
        missing = [key for key in whole.below(call) if key not in self.parents]
        tables = ("calls", "ends", "begins", "outcomes", "started_at", "ended_at", "parents", "fingerprints", "charges")
        for name in (*tables, "_entries"):
            table = getattr(whole, name)
            getattr(self, name).update({key: table[key] for key in missing if key in table})
        self.events |= whole.events
        self.nested |= whole.nested.intersection(missing)
        self.side_effects |= whole.side_effects.intersection(missing)
        self._entries[call] = whole._entries[call]
        self.entries_in_order = sorted(self.started_at, key=self.started_at.__getitem__)

    @cached_property
    def _whole(self) -> History:
        return History(self._whole_records()[: self._length_when_read])

    # The tree

    def entries(self, call: str) -> list[str]:
        """What a call's code made, in order. This leaves out the calls that were made inside its effects."""
        entries = [key for key in self._children(call) if key not in self.nested]
        return self._as_placed(call, entries) if call in self._placements else entries

    def _as_placed(self, call: str, entries: list[str]) -> list[str]:
        """Each entry comes right after the one that it was last placed after. The others come in the order recorded."""
        placements = self._placements[call]
        known = {"", *entries, *(placed.key for _, placed in placements)}
        after = {placed.key: (position, placed.after) for position, placed in placements if placed.after in known}
        followers: defaultdict[str, list[str]] = defaultdict(list)
        for key in sorted(after, key=after.__getitem__):
            followers[after[key][1]].append(key)
        ordered: dict[str, None] = {}
        for start in ["", *(key for key in entries if key not in after), *entries]:
            stack = [start]
            while stack:
                key = stack.pop()
                if key not in ordered:
                    ordered[key] = None
                    stack += followers[key]  # so the one that was placed last comes first
        wanted = set(entries)
        return [key for key in ordered if key in wanted]

    def _children(self, call: str) -> Iterable[str]:
        if call in self.left_out:
            self._read_left_out(call)
        listed = self._entries.get(call, ())
        if not self.placed:
            return listed
        # One may have moved on to another call, or have been given its place and then never have begun.
        return dict.fromkeys(key for key in listed if self.parents[key] == call and key in self.started_at)

    def below(self, key: str) -> Iterator[str]:
        """Every entry under a call, at any depth."""
        for child in self._children(key):
            yield child
            yield from self.below(child)

    def lineage(self, key: str) -> Iterator[str]:
        """An entry and the calls around it, innermost first."""
        while key in self.parents:
            yield key
            key = self.parents[key]

    def start_of(self, key: str) -> CallStarted | EffectBegun | None:
        """The record with which an entry began."""
        return self.calls.get(key) or self.begins.get(key)

    def path_of(self, effect: str) -> str:
        """That of the call which makes an effect."""
        return self.calls[self.parents.get(effect) or self.begins[effect].parent].path

    def name_of(self, key: str) -> str:
        """A call's name with its tag, as in `worker[3]`, or an effect's kind."""
        call = self.calls.get(key)
        if call is None:
            return self.begins[key].kind if key in self.begins else ""
        name = call.path.rpartition("/")[2]
        stem, mark, number = name.rpartition("#")
        return stem if mark and number.isdecimal() else name

    # What became of things

    def completed(self, key: str) -> bool:
        """Whether a call or an effect has an end that still answers, and that is a success."""
        end = self.ends.get(key) or self.outcomes.get(key)
        return end is not None and end.status == "completed"

    def open_questions(self) -> list[str]:
        """The keys of the questions that were asked and have no outcome."""
        return [key for key, begin in self.unfinished.items() if begin.kind == "question" and key not in self.outcomes]

    def absorbed_failures(self) -> list[str]:
        """The keys of every failure that still stands."""
        return list(dict.fromkeys(key for end in self.ends.values() for key in end.causes))


def stem_of(name: str) -> str:
    """A call's name without its tag: `worker` for `worker[3]`."""
    return name.partition("[")[0]


def is_partial(outcome: EffectEnded) -> bool:
    """Whether an effect failed after it may have done some of its work."""
    return outcome.status == "failed" and bool(outcome.value.get("partial"))


def spending(records: Iterable[Record]) -> Iterator[tuple[str, list[Usage]]]:
    """The charges, with their calls' keys: outcomes, and the estimates of requests that a crash left without one."""
    in_flight: dict[str, tuple[str, list[Usage]]] = {}
    for record in records:
        if isinstance(record, EffectBegun) and record.usage:
            if record.key in in_flight:
                yield in_flight[record.key]
            in_flight[record.key] = (record.parent, [record.usage])
        elif isinstance(record, EffectEnded):
            if record.kind != "reservation":
                in_flight.pop(record.key, None)
            if record.usage:
                yield record.parent, [record.usage]
        elif isinstance(record, LeftOut):
            yield record.key, record.charges
    yield from in_flight.values()
