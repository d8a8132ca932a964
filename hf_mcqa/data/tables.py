"""Spreadsheets as people save them: any usual delimiter, a title above the header, empty rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any, Protocol, TextIO

from hf_mcqa.data.cells import Line, Row, SheetPlace, is_filled
from hf_mcqa.data.names import numbered_choices, one_line, position_name
from hf_mcqa.data.question import MAX_CHARACTERS
from hf_mcqa.errors import DataError

_HEADER_SEARCH_ROWS = 30
_DELIMITERS = ",;\t|"
_INSTRUCTION = re.compile(r"[(（【]\s*(required|optional|必須|任意)", re.IGNORECASE)


class TableShape(Protocol):
    """What a reader's caller knows about the records it wants."""

    #: False where a double quote in a tab-separated file is an ordinary character.
    quoted: bool

    def is_header(self, names: list[str]) -> bool: ...

    def is_record(self, cells: Mapping[str, Any]) -> bool:
        """Whether a JSON object is one of them, and no wrapper around them."""

    def names_without_header(self, rows: list[list[str]]) -> list[str] | None:
        """Column names for a table that starts with these rows and has no header, if it can be one."""

    def why_no_header(self, names: list[str]) -> str:
        """What to tell the user whose likeliest header this is."""


def read_delimited(path: Path, file: TextIO, shape: TableShape) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS))

    def lines(delimiter: str, strict: bool = True) -> Iterator[Line]:
        file.seek(0)
        quoting: Any = csv.QUOTE_MINIMAL if shape.quoted or delimiter != "\t" else csv.QUOTE_NONE
        reader = csv.reader(file, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=strict)
        number = 0
        try:
            for number, cells in enumerate(reader, 1):
                if any(map(str.strip, cells)):
                    yield number, cells
        except csv.Error as error:
            raise DataError(
                f"{path}, row {number + 1}: {error}. Look for a quotation mark that is never closed, has text or "
                "spaces after it, or is not doubled inside a quoted cell."
            ) from None

    tops = {delimiter: _top(lines(delimiter, strict=False)) for delimiter in _DELIMITERS}
    # The true delimiter comes first, since a wrong one can also give something that passes for a table.
    likeliest = sorted(tops, key=lambda delimiter: -_regular_cells(tops[delimiter]))
    for find in (_find_header, _find_headless_start):
        for delimiter in likeliest:
            if found := find(tops[delimiter], shape):
                yield from (row for _, row in _named_rows(str(path), lines(delimiter), *found))
                return
    raise _no_header(path, tops[likeliest[0]], shape)


def read_workbook(path: Path, name: str | None, shape: TableShape) -> Iterator[Row]:
    from hf_mcqa.data.workbooks import read_sheets  # openpyxl is slow to import

    sheets = read_sheets(path, name)
    tops = {title: _top(lines) for title, lines in sheets.items()}
    starts = {title: _find_header(top, shape) or _find_headless_start(top, shape) for title, top in tops.items()}
    tables = {title: found for title, found in starts.items() if found}
    if not tables:
        raise _no_header(path, max(tops.values(), key=_regular_cells, default=[]), shape)
    if len(tables) > 1:
        raise DataError(f"{path} has data on several sheets ({', '.join(tables)}). Choose one with --sheet.")
    [(title, (header_row, names))] = tables.items()
    lines = ((number, cells + [""] * (len(names) - len(cells))) for number, cells in sheets[title])
    for number, row in _named_rows(f"{path}, sheet {title}", lines, header_row, names):
        # Nothing shifts a workbook's cells, so one beyond the last name is a remark and no fault.
        yield row._replace(fault="", in_sheet=SheetPlace(title, header_row, number))


def _top(lines: Iterable[Line]) -> list[Line]:
    """The rows among which the header must be, as text."""
    top = []
    with suppress(DataError):  # a wrong delimiter can derail the parser; the right one reports it later
        for number, cells in islice(lines, _HEADER_SEARCH_ROWS):
            top.append((number, [str(cell).strip() for cell in cells]))
    return top


def _regular_cells(top: list[Line]) -> int:
    """How much like a table these rows are: the most cell borders that rows of one width have between them."""
    widths = Counter(len(cells) for _, cells in top)
    return max(((width - 1) * count for width, count in widths.items()), default=0)


def _find_header(top: list[Line], shape: TableShape) -> Line | None:
    """The number of the last row before the data, and the columns' names."""
    for index, (number, written) in enumerate(top):
        if shape.is_header(names := numbered_choices(written)):
            # A template may say under each name how to fill that column in.
            for number_below, cells in top[index + 1 : index + 2]:
                if 2 * sum(bool(_INSTRUCTION.search(cell)) for cell in cells) > sum(map(bool, names)):
                    return number_below, names
            return number, names
    return None


def _find_headless_start(top: list[Line], shape: TableShape) -> Line | None:
    without_title = list(dropwhile(lambda line: sum(map(bool, line[1])) < 2, top))
    for body in filter(None, (top, without_title)):
        if names := shape.names_without_header([cells for _, cells in body]):
            return body[0][0] - 1, names
    return None


def _named_rows(source: str, lines: Iterable[Line], header_row: int, header: list[str]) -> Iterator[tuple[int, Row]]:
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise DataError(f"{source}, row {header_row}: the header names the column {repeated[0]!r} twice.")
    width = max(index for index, name in enumerate(header, 1) if name)
    names = [name or position_name(index) for index, name in enumerate(header[:width], 1)]
    for number, cells in lines:
        # Files joined end to end repeat their header.
        if number <= header_row or (str(cells[0]).strip() == header[0] and cells == header):
            continue
        named, fault = dict(zip(names, cells, strict=False)), ""
        if len(cells) != width:
            extra = {position_name(n): cell for n, cell in enumerate(cells[width:], width + 1) if is_filled(cell)}
            if extra or len(cells) < width:
                named |= extra
                fault = (
                    f"it has {len(cells)} cells where the table has {width} columns. A cell is missing, a column has "
                    "no name, or a cell holds the delimiter without quotation marks around it"
                )
        yield number, Row(f"{source}, row {number}", named, fault)


def _no_header(path: Path, top: list[Line], shape: TableShape) -> DataError:
    if not top:
        return DataError(f"{path} is empty.")
    if "\0" in "".join(top[0][1]):
        return DataError(f"{path} holds NUL bytes. If it is UTF-16 text, pass --encoding utf-16-le.")
    filled = [sum(map(bool, cells)) for _, cells in top]
    number, cells = next(line for line, count in zip(top, filled, strict=True) if 2 * count > max(filled))
    return DataError(f"{path}, row {number}: {shape.why_no_header(list(map(one_line, cells)))}.")
