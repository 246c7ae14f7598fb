"""The rows that `batch` and `compare` work through, read one at a time from a file or a folder."""

from __future__ import annotations

import csv
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..core.errors import suggest
from ..core.flow import AnyFlow
from ..core.functions import Function
from ..core.values import Codec, Json
from .cells import read_cell
from .errors import UsageError
from .inputs import (
    MOST_CHARACTERS,
    Parameter,
    content_of,
    fitted,
    not_text,
    parameters,
    parse_json,
    read_text,
    takes,
    too_large,
)

DELIMITERS = ",;\t|"
SAMPLE_LINES = 200
_ONE_A_LINE = "Every line must be one whole JSON value. Name a file that holds one list .json."


@dataclass(frozen=True, slots=True)
class Row:
    place: str
    """Where it is, as "FILE:LINE"."""
    cells: dict[str, Json]
    file: Path | None = None
    """For a row that stands for a file of a folder."""
    delimiter: str | None = None

    def column(self, name: str) -> str | None:
        """The column of that name, whatever its letter case."""
        if name in self.cells:
            return name
        return next((known for known in self.cells if known.casefold() == name.casefold()), None)

    def require(self, name: str) -> str:
        if (found := self.column(name)) is None:
            raise UsageError(f'there is no column "{name}"', path=self.place, fix=suggest(name, self.cells))
        return found

    def input_for(self, flow: AnyFlow, columns: Sequence[str], without: Collection[str | None] = ()) -> Any:
        """The chosen columns; else those that the flow names; else the column "input"; else all. One is passed bare."""
        if self.file:
            return fitted(flow.input_codec, content_of(self.file))
        chosen = {name: self.cells[self.require(name)] for name in columns}
        row = Row(self.place, chosen or {name: cell for name, cell in self.cells.items() if name not in without})
        wanted = parameters(flow)
        if named := row._named(wanted):
            return {name: self._read(cell, wanted[name].codec) for name, cell in named.items()}
        if not columns and (name := row._lone(flow) or row.column("input")):
            return self._read(row.cells[name], flow.input_codec)
        if len(row.cells) != 1:
            return row.cells
        [cell] = row.cells.values()
        return self._read(cell, flow.input_codec)

    def _read(self, cell: Json, wanted: Codec) -> Any:
        try:
            return read_cell(cell, wanted, semicolons=self.delimiter == ";")
        except UsageError as error:
            raise UsageError(error.message, path=self.place, fix=error.fix) from None

    def _lone(self, flow: AnyFlow) -> str | None:
        """The column named after a function's one parameter, unless that is meant for the whole row."""
        if not isinstance(flow, Function) or len(flow.signature.parameters) != 1:
            return None
        wants_a_row = flow.input_type is not Any and takes(flow.input_codec, self.cells)
        return None if wants_a_row else self.column(*flow.signature.parameters)

    def _named(self, wanted: Mapping[str, Parameter]) -> dict[str, Json]:
        """The cells for a flow's named inputs, if all that it requires are here. An empty cell leaves a default."""
        found = {name: self.cells[column] for name in wanted if (column := self.column(name))}
        if any(parameter.required and name not in found for name, parameter in wanted.items()):
            return {}
        return {name: cell for name, cell in found.items() if cell != "" or wanted[name].required}


@dataclass(frozen=True)
class Source:
    """Iterating it reads it afresh, so that it can be checked from end to end before anything is spent."""

    path: Path
    delimiter: str | None = None
    ignoring: Collection[Path] = ()
    """Files in a folder that are not among its rows."""

    def __iter__(self) -> Iterator[Row]:
        if self.path.is_dir():
            return self._files()
        if not self.path.is_file():
            raise UsageError(f"there is no file or folder {self.path}", fix="Check the path. A pipe will not do.")
        match self.path.suffix.lower():
            case ".csv" | ".tsv":
                return self._table()
            case ".jsonl" | ".ndjson":
                places = ((f"{self.path}:{n}", line) for n, line in enumerate(self._lines(), 1) if line.strip())
                return (_json_row(place, parse_json(line, place, _ONE_A_LINE)) for place, line in places)
            case ".json":
                return self._array()
        fix = 'Name a .csv, .tsv, .jsonl or .json file, or a folder. From a spreadsheet, save as "CSV UTF-8".'
        raise UsageError(f"cannot tell from its name what {self.path} holds", fix=fix)

    def _files(self) -> Iterator[Row]:
        root = self.path.resolve()
        for folder, folders, names in os.walk(root):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for file in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
                if file.is_file() and file not in self.ignoring:
                    name = file.relative_to(root).as_posix()
                    yield Row(name, {"file": name}, file)

    def _array(self) -> Iterator[Row]:
        items = parse_json(read_text(self.path), str(self.path))
        if not isinstance(items, list):
            raise UsageError(f"{self.path} holds no list", fix="Put the rows in a list, or use JSON Lines.")
        return (_json_row(f"{self.path}, item {number}", item) for number, item in enumerate(items, 1))

    def _lines(self) -> Iterator[str]:
        with self.path.open(encoding="utf-8-sig") as stream:
            try:
                for line in iter(partial(stream.readline, MOST_CHARACTERS + 1), ""):
                    if "\0" in line:
                        raise not_text(str(self.path))
                    if len(line) > MOST_CHARACTERS:
                        raise too_large(f"a line of {self.path}")
                    yield line
            except UnicodeDecodeError:
                raise not_text(str(self.path)) from None

    def _table(self) -> Iterator[Row]:
        csv.field_size_limit(MOST_CHARACTERS)
        lines = self._lines()
        sample, delimiter = list(islice(lines, SAMPLE_LINES)), "\t" if self.delimiter == "tab" else self.delimiter
        if sample and len(hint := sample[0].rstrip("\n").strip('"')) == 5 and hint.lower().startswith("sep="):
            sample[0], delimiter = "\n", delimiter or hint[4]  # Excel's way to name the separator
        delimiter = delimiter or ("\t" if self.path.suffix.lower() == ".tsv" else _delimiter(sample))
        records = self._records(chain(sample, lines), delimiter)
        top, header = next(records, ("", []))
        names = [name.strip() for name in header]
        if twice := [name for name, times in Counter(filter(None, names)).items() if times > 1]:
            raise UsageError(f'two columns are named "{twice[0]}"', path=top, fix="Rename one.")
        for place, cells in records:
            # Only the first column may lack a name: it is the index that a data frame writes.
            unnamed = (n for n, cell in enumerate(cells) if n and cell.strip() and (n >= len(names) or not names[n]))
            if number := next(unnamed, None):
                message = f"cell {number + 1} has no column name in the first row ({top})"
                fix = (
                    "Delete any title above the column names, quote cells that hold the separator, or give --delimiter."
                )
                raise UsageError(message, path=place, fix=fix)
            padded = zip(names, chain(cells, [""] * len(names)), strict=False)
            yield Row(place, {name: cell for name, cell in padded if name}, delimiter=delimiter)

    def _records(self, lines: Iterable[str], delimiter: str) -> Iterator[tuple[str, list[str]]]:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        start = 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield f"{self.path}:{start}", cells
                start = reader.line_num + 1
        except csv.Error as error:
            fix = 'Close every quoted cell, and write a quote inside one as "".'
            raise UsageError(f"this row is not valid CSV ({error})", path=f"{self.path}:{start}", fix=fix) from None


def _delimiter(sample: Sequence[str]) -> str:
    """The separator that splits the most rows as it splits the first, or failing that, nearly all rows alike."""

    def evidence(delimiter: str) -> tuple[int, int]:
        rows = csv.reader(sample, delimiter=delimiter, skipinitialspace=True)
        widths = [len(cells) for cells in rows if any(map(str.strip, cells))] or [1]
        if widths[0] > 1:
            return widths.count(widths[0]), widths[0]
        usual, times = Counter(widths).most_common(1)[0]  # under a title, which reading the rows then reports
        return (times, usual) if usual > 1 and times >= max(len(widths) - 3, 2) else (0, 0)

    return max(DELIMITERS, key=evidence)


def _json_row(place: str, value: Json) -> Row:
    return Row(place, value if isinstance(value, dict) else {"input": value})
