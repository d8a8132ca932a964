"""What every format is read into: rows of named cells."""

import datetime
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from hf_mcqa.errors import DataError

_NO_BREAK = "\N{NO-BREAK SPACE}"
#: A table's row before its columns have names: its number from 1, and its cells.
Line = tuple[int, list[Any]]


class SheetPlace(NamedTuple):
    title: str
    #: The numbers of the last row before the data, and of this one.
    header_row: int
    number: int


class Row(NamedTuple):
    #: Where it stands, for messages: "quiz.csv, row 7".
    place: str
    cells: Mapping[str, Any]
    #: Why the row can hold no question, if its format already shows that.
    fault: str = ""
    in_sheet: SheetPlace | None = None


class Unreadable(str):
    """A workbook's cell whose text cannot be trusted. That matters only in a column that is used."""

    cause = ""


def cell_text(value: Any) -> str:
    if type(value) is str:
        return value.strip().replace(_NO_BREAK, " ")
    if type(value) is int:
        return str(value)
    if value is None or value != value:  # pandas writes NaN for an empty cell
        return ""
    if isinstance(value, Unreadable):
        raise DataError(value.cause)
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        raise DataError(f"a cell is stored as a date or time ({value}), not as it was typed. Format it as text")
    if isinstance(value, list | tuple | Mapping | bytes):
        raise DataError(f"expected text, and found {str(value)[:60]}")
    return cell_text(str(value))


def cell_texts(values: Iterable[Any]) -> list[str]:
    # Plain text is nearly all there is, and a call for each would cost a tenth of the reading.
    return [value.strip() if type(value) is str and _NO_BREAK not in value else cell_text(value) for value in values]


def is_filled(value: Any) -> bool:
    if isinstance(value, str):
        return bool(value.strip())
    if isinstance(value, list | tuple | dict):
        return bool(value)
    return value is not None and not (isinstance(value, float) and value != value)
