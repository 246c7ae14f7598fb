"""A cell's text as the number or date that a flow takes. What could be read in two ways is refused, not guessed."""

from __future__ import annotations

import re
from datetime import date
from numbers import Number
from typing import Any

from ..core.values import Codec, Json
from .errors import UsageError
from .inputs import fitted, takes

_FIGURE = re.compile(r"[-+]?[0-9]+([.,][0-9]+)?")
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_UNIX_TIME = 10**8
"""Pydantic reads any number as a Unix time. One below this is rather a spreadsheet's count of days, or YYYYMMDD."""


def read_cell(cell: Json, wanted: Codec, *, semicolons: bool) -> Any:
    """`semicolons` separate the cells where spreadsheets write 1.234,5, so a point is in doubt there too."""
    if not isinstance(cell, str):
        return cell
    if not cell.strip() and not takes(wanted, cell) and takes(wanted, None):
        return None
    text = cell.strip()
    pointed = text.replace(",", ".")
    if not (_FIGURE.fullmatch(text) and takes(wanted, pointed)):
        return fitted(wanted, cell)
    value = wanted.coerce(pointed)
    if isinstance(value, date) and abs(float(pointed)) < _UNIX_TIME:
        raise UsageError(f'"{text}" is a number, where a date is wanted', fix="Write it as 2027-01-31.")
    if not isinstance(value, Number):
        return cell
    if _THOUSANDS_OR_DECIMALS.fullmatch(text) and ("," in text or semicolons or isinstance(value, int)):
        fix = f"Write {pointed.replace('.', '')} or {pointed}0, whichever it is."
        raise UsageError(f'"{text}" could have thousands or decimals', fix=fix)
    return pointed
