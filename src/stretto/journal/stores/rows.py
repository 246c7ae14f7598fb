"""A run's records as the rows of a table: one row for each commit, packed, with a running checksum."""

from __future__ import annotations

from collections import deque
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple, TypeVar
from zlib import crc32

from msgspec.json import Decoder

from ...core.frame import ROOT
from ...core.values import Json, plain
from ..info import RunInfo
from ..leaving_out import LeanJournal
from ..records import AnyRecord, CallEnded, CallStarted, Defined, EffectBegun, Record
from .chats import Chats
from .encoding import decoded, encoded
from .packing import Packer

T = TypeVar("T")

PAGE_BYTES = 2_000_000
"""A resume fetches rows until it has that much, and reads them before it fetches more."""

_ONLY_SHOWN = (CallStarted, EffectBegun, CallEnded)  # their values are most of a journal, and a resume needs none


class Row(NamedTuple):
    """What one commit adds to a run."""

    checksum: int
    """Continues that of the row before, so that a missing row shows as well as a changed one."""
    records: bytes
    shown: bytes
    """The values that a lean reading leaves out."""


class Rows:
    """Reads and writes the rows of one run, which must pass through it in order."""

    def __init__(self, *, leaves_items_out: bool = False) -> None:
        """A lean reading leaves folded items out in any case."""
        self._leaves_items_out = leaves_items_out
        self._packer = Packer()
        self._chats = Chats()
        self._checksum = 0
        self._journal = LeanJournal()

    def read(self, rows: Iterable[tuple[int, bytes, bytes]], *, lean: bool) -> list[Record]:
        """The records in these rows and in those read before. Raises `ValueError` if they are damaged."""
        take = self._journal.extend if lean or self._leaves_items_out else self._journal.records.extend
        try:
            for checksum, packed, packed_values in rows:
                self._checksum = crc32(packed_values, crc32(packed, self._checksum))
                if self._checksum != checksum:
                    raise ValueError("a row is changed or missing")
                new, shortened = _records_in(self._packer.unpack(packed))
                if lean and not _ends_the_run(new):
                    self._packer.skip(packed_values)
                else:
                    _restore_values(new, decoded(self._packer.unpack(packed_values)))
                    self._restore_inputs(new, shortened, lean)
                take(new)
        except (TypeError, KeyError, IndexError) as error:
            raise ValueError("a row is not of this format") from error
        return self._journal.records

    def _restore_inputs(self, records: Sequence[Record], shortened: Container[int], lean: bool) -> None:
        """A lean reading has not seen the earlier turns of a chat, so it gives no inputs."""
        for place, record in enumerate(records):
            if isinstance(record, CallStarted):
                record.value = None if lean else self._chats.restore(record.value, is_shortened=place in shortened)

    def write(self, records: Sequence[Record]) -> Row:
        """The next row. Raises `TypeError`, `ValueError` or `RecursionError` for a value that is not JSON."""
        entries = []
        values = []
        for record in records:
            entry = record.to_json()
            if isinstance(record, _ONLY_SHOWN):
                values.append(entry.pop("value", None))
                added = self._chats.shorten(record.value) if isinstance(record, CallStarted) else None
                if added:
                    values[-1] = added
                    entry["continues"] = True
            elif isinstance(record, Defined):
                # Their tuples would not read back equal, which would send the whole row down the slow way of encoding.
                entry["outline"] = plain(record.outline)
                entry["data_digests"] = plain(record.data_digests)
            entries.append(entry)
        packed = self._packer.pack(encoded(entries))
        packed_values = self._packer.pack(encoded(values))
        self._checksum = crc32(packed_values, crc32(packed, self._checksum))
        return Row(self._checksum, packed, packed_values)


def take_waiting(waiting: deque[Record | RunInfo]) -> tuple[list[Record], RunInfo | None]:
    """Take out the records and the last summary that are there now. Another thread may be adding more."""
    records = []
    info = None
    for _ in range(len(waiting)):
        item = waiting.popleft()
        if isinstance(item, RunInfo):
            info = item
        else:
            records.append(item)
    return records, info


def drained(rows: list[T]) -> Iterator[T]:
    """Takes each row out as it is read, so that a large run is not in memory both as rows and as records."""
    rows.reverse()
    while rows:
        yield rows.pop()


def _records_in(text: bytes) -> tuple[Sequence[Record], Container[int]]:
    """A row's records, and the places among them of the calls whose chats were shortened."""
    try:
        return _decoder().decode(text), ()
    except ValueError:  # it has a field of format 1, a shortened chat, or a value that only `decoded` reads
        entries = decoded(text)
    shortened = {place for place, entry in enumerate(entries) if entry.pop("continues", False)}
    return [Record.from_json(entry) for entry in entries], shortened


@cache  # a process that only writes never needs it
def _decoder() -> Decoder[list[AnyRecord]]:
    return Decoder(list[AnyRecord])


def _ends_the_run(records: Sequence[Record]) -> bool:
    return any(isinstance(record, CallEnded) for record in records if record.key == ROOT)


def _restore_values(records: Sequence[Record], values: list[Json]) -> None:
    shown = [record for record in records if isinstance(record, _ONLY_SHOWN)]
    for record, value in zip(shown, values, strict=True):
        record.value = value
