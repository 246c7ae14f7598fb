"""Stores each long piece of a run's text once.

A journal repeats itself: one step's output is the next one's input, and a document turns up in twenty prompts. So its
JSON is cut where the content says, not at fixed offsets, and a chunk that was seen before becomes a number.
"""

from __future__ import annotations

import re
from hashlib import sha256
from itertools import pairwise
from zlib import crc32

SMALLEST = 256
LARGEST = 16384
_WORTH_CUTTING = 4 * SMALLEST  # a shorter stretch is mostly the fields of records, and seldom holds a whole chunk
_MOST_KEPT_WHOLE = 100_000
"""Bytes of chunks that a packer knows by their text. Past that it keeps only digests, which take longer to make."""
_ENTRY_START = re.compile(rb'\{"(?:type":"[a-z]+","key":"|messages":\[)')
"""That of a record, or of a request to a model."""
# JSON holds no raw control characters, so these can mark the parts of a packed row.
_SEPARATOR = b"\0"
_LITERAL = b"\1"
_NEW = b"\2"
_SEEN = b"\3"


def _chunks(text: bytes) -> list[bytes]:
    """The text in parts. A long string or line is one part, whatever is around it."""
    # The same length, with a quote wherever a string or line ends. One byte is found much faster than two.
    marked = text.replace(b"\\n", b'""') if b"\\" in text else text
    chunks = []
    start = 0
    place = 0
    last_place = len(text) - SMALLEST
    while place <= last_place:
        # Jumping to the last quote in reach passes over many short strings at once.
        quote = marked.rfind(b'"', place, place + SMALLEST)
        if quote >= 0:
            place = quote + 1
            continue
        end = marked.find(b'"', place)
        if end < 0:
            end = len(text)
        if place - start < _WORTH_CUTTING:
            chunks.append(text[start:place])
        else:
            chunks += _stretch_pieces(text[start:place], marked[start:place])
        # A text that another quotes ends in the backslash of its closing quote, and is the same chunk without that.
        chunk = text[place:end].rstrip(b"\\")
        chunks.append(chunk)
        start = place + len(chunk)
        place = end
    return chunks + _stretch_pieces(text[start:], marked[start:])


def _stretch_pieces(text: bytes, marked: bytes) -> list[bytes]:
    """A stretch of short strings and lines in parts. Short entries are left together, since they do not come twice."""
    if len(text) < _WORTH_CUTTING:
        return [text]
    bounds = [0, *(entry.start() for entry in _ENTRY_START.finditer(text)), len(text)]
    pieces = []
    uncut_from = 0
    for start, end in pairwise(bounds):
        if end - start >= _WORTH_CUTTING:
            pieces.append(text[uncut_from:start])
            pieces += _value_pieces(text[start:end], marked[start:end])
            uncut_from = end
    return [piece for piece in (*pieces, text[uncut_from:]) if piece]


def _value_pieces(text: bytes, marked: bytes) -> list[bytes]:
    """A value of many short strings and lines, cut after those whose checksum says so."""
    pieces = []
    start = 0
    end = 0
    for string in marked.split(b'"'):
        end += len(string) + 1
        if end - start >= SMALLEST and (end - start >= LARGEST or (len(string) > 2 and crc32(string) % 16 == 0)):
            pieces.append(text[start:end])
            start = end
    return [*pieces, text[start:]]


def _may_come_again(chunk: bytes) -> bool:
    """A reader must keep each such chunk to the run's end. One that runs from entry to entry is not among them."""
    if len(chunk) < SMALLEST:
        return False
    return b"{" not in chunk or not _ENTRY_START.search(chunk, 0, 2 * _WORTH_CUTTING)


class Packer:
    """Packs and unpacks the rows of one run, which must pass through it in order."""

    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}
        self._read: list[bytes] = []
        self._size = 0
        self._keeps_digests = False

    def pack(self, text: bytes) -> bytes:
        """The next row, for JSON text."""
        for chunk in self._read:
            self._number_of(chunk)
        self._read.clear()
        parts = []
        for chunk in _chunks(text):
            if not _may_come_again(chunk):
                parts.append(_LITERAL + chunk)
                continue
            number = self._number_of(chunk)
            parts.append(_NEW + chunk if number is None else _SEEN + b"%d" % number)
        return _SEPARATOR.join(parts)

    def _number_of(self, chunk: bytes) -> int | None:
        """That of a chunk which was seen before. A new one gives `None`, and has the next number from now on."""
        if not self._keeps_digests and self._size + len(chunk) > _MOST_KEPT_WHOLE:
            self._numbers = {sha256(whole).digest(): number for whole, number in self._numbers.items()}
            self._keeps_digests = True
        name = sha256(chunk).digest() if self._keeps_digests else chunk
        number = self._numbers.get(name)
        if number is None:
            self._numbers[name] = len(self._numbers)
            self._size += len(chunk)
        return number

    def unpack(self, row: bytes) -> bytes:
        """The text of the next row."""
        chunks = []
        for part in row.split(_SEPARATOR):
            mark = part[:1]
            chunk = part[1:]
            if mark == _NEW:
                self._read.append(chunk)
            chunks.append(self._read[int(chunk)] if mark == _SEEN else chunk)
        return b"".join(chunks)

    def skip(self, row: bytes) -> None:
        """Pass over the next row, and keep only those of its chunks to which later rows may refer."""
        if _NEW in row:
            self._read += [part[1:] for part in row.split(_SEPARATOR) if part.startswith(_NEW)]
