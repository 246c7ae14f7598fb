"""Reading a journal without the records of its folded items. `core/folds.py` says what those are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter

from ..core.usage import Usage
from .records import (
    GAP,
    WAITS,
    Abandoned,
    Acknowledged,
    CallEnded,
    CallStarted,
    Edited,
    EffectBegun,
    EffectEnded,
    EventNoted,
    Folded,
    LeftOut,
    Placed,
    Record,
    Restarted,
    Voided,
)

_fields_of = attrgetter(*(name for name in Usage.__slots__ if name != "parts"))  # a recorded one has no parts
_REARRANGING = (Placed, Abandoned, Acknowledged, Restarted, Edited)


class LeanJournal:
    """Takes a run's records in order, and drops those of an item as soon as it is folded.

    Every record keeps its position: `GAP` stands for one that is dropped, and a `LeftOut` for each `Folded`.
    """

    def __init__(self) -> None:
        self.records: list[Record] = []
        self._positions: defaultdict[str, list[int]] = defaultdict(list)
        """For each call, those of its own records and of the starts of its calls."""
        self._indexed = 0
        self._charges: dict[object, Usage] = {}

    def extend(self, records: Iterable[Record]) -> None:
        """Take in the next records."""
        for record in records:
            if type(record) is Folded:
                self._index()  # only now, so that a run without folds pays nothing
                self.records.append(self._leave_out(record))
            else:
                self.records.append(record)

    def _index(self) -> None:
        for position, record in enumerate(self.records[self._indexed :], self._indexed):
            self._positions[_call_of(record)].append(position)
            if type(record) is CallStarted:
                self._positions[record.parent].append(position)
        self._indexed = len(self.records)

    def _leave_out(self, folded: Folded) -> LeftOut:
        left_out = LeftOut(folded.key, folded.time, folded.definition, {}, [], [])
        self._positions.pop(folded.key, None)  # nothing around a fold is dropped, so these would only pile up
        for key, place, output, written in folded.items:
            positions = self._take_positions(key)
            records = [self.records[position] for position in positions]
            if not (records and all(map(_is_plain, records))):
                continue
            for position in positions:
                self.records[position] = GAP
            left_out.outputs[place] = output
            left_out.written += [output] if written == [output] else written  # one copy of a plain answer
            for record in records:
                if type(record) is EffectEnded and record.usage:
                    left_out.charges.append(self._shared(record.usage))
        return left_out

    def _shared(self, usage: Usage) -> Usage:
        """One object for all equal charges. They cannot be added up, since a price may depend on a request's size."""
        return self._charges.setdefault(_fields_of(usage), usage)

    def _take_positions(self, call: str) -> list[int]:
        """Those of a call's records, and of all the records below it."""
        own = self._positions.pop(call, [])
        below = []
        for position in own:
            record = self.records[position]
            if type(record) is CallStarted and record.key != call:
                below += self._take_positions(record.key)
        return own + below


def _call_of(record: Record) -> str:
    """The key of the call that a record is about, or that made its effect or event."""
    if type(record) is EffectBegun or type(record) is EffectEnded or type(record) is EventNoted:
        return record.parent
    return record.key


def _is_plain(record: Record) -> bool:
    """Whether a record is of work that simply went well. A resume needs failures, waits, checks and warnings."""
    if type(record) is CallStarted:
        return not record.cleanup
    if type(record) is EffectBegun:
        return not record.cleanup and record.kind not in WAITS and record.status != "check"
    if type(record) is EffectEnded:
        return record.status == "completed"
    if type(record) is EventNoted:
        return record.kind != "warning"
    return type(record) is CallEnded and record.status in ("completed", "skipped")


def tells_enough(records: Sequence[Record]) -> bool:
    """Whether a journal that has items left out tells all else that the whole one would.

    It does not once the run has been rearranged or has cleaned up, or if a later record is about one that is left out.
    """
    kept = [record for record in records if record is not GAP]
    calls = {"", *(record.key for record in kept if isinstance(record, CallStarted))}
    keys = {record.key for record in kept}
    for record in kept:
        if isinstance(record, _REARRANGING) or _call_of(record) not in calls:
            return False
        if isinstance(record, CallStarted | EffectBegun) and (record.cleanup or record.parent not in calls):
            return False
        if isinstance(record, Voided) and not keys.issuperset(record.keys):
            return False
        if isinstance(record, CallEnded) and not keys.issuperset(record.causes):  # `retry_failed` would void those
            return False
    return True
