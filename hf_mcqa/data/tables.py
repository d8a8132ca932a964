"""Spreadsheets as people save them: any usual delimiter, a title above the header, empty rows."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TextIO
from zipfile import BadZipFile

from hf_mcqa.data.question import MAX_CHARACTERS
from hf_mcqa.errors import DataError

_HEADER_SEARCH_ROWS = 30
Line = tuple[int, list[Any]]


class Row(NamedTuple):
    #: Where it stands, for messages: "quiz.csv, row 7".
    place: str
    cells: dict[str, Any]


class TableShape(Protocol):
    """What a reader's caller knows about the table it wants."""

    #: False where a double quote in a tab-separated file is an ordinary character.
    quoted: bool

    @property
    def expected(self) -> str:
        """Completes "found no header that names ..."."""

    def is_header(self, names: list[str]) -> bool: ...

    def names_without_header(self, rows: list[list[str]]) -> list[str] | None:
        """Column names for a table that starts with these rows and has no header, if it can be one."""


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

    for delimiter in ",;\t|":
        if found := _find_header(lines(delimiter, strict=False), shape):
            yield from _named_rows(str(path), lines(delimiter), *found, shape)
            return
    raise _no_header(path, lines("\t", strict=False), shape)


def read_workbook(path: Path, name: str | None, shape: TableShape) -> Iterator[Row]:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which we never read
            workbook = openpyxl.load_workbook(path, data_only=True)
    except (BadZipFile, KeyError, SyntaxError, ValueError):
        raise DataError(f"{path} is not a readable .xlsx file: it is damaged, locked, or of another kind.") from None
    if name is not None and name not in workbook.sheetnames:
        raise DataError(f"{path} has no sheet {name!r}. --sheet may be: {', '.join(workbook.sheetnames)}.")
    sheets = [workbook[name]] if name else [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
    tables = [(sheet, found) for sheet in sheets if (found := _find_header(_sheet_lines(sheet), shape))]
    if not tables:
        raise _no_header(path, chain.from_iterable(map(_sheet_lines, sheets)), shape)
    if len(tables) > 1:
        titles = ", ".join(sheet.title for sheet, _ in tables)
        raise DataError(f"{path} has data on several sheets ({titles}). Choose one with --sheet.")
    sheet, (header_row, names) = tables[0]
    yield from _named_rows(f"{path}, sheet {sheet.title}", _sheet_lines(sheet), header_row, names, shape)


def _sheet_lines(sheet: Any) -> Iterator[Line]:
    # A passage merged down beside its questions belongs to each of them.
    merged = {
        (row, area.min_col): sheet.cell(area.min_row, area.min_col)
        for area in sheet.merged_cells.ranges
        for row in range(area.min_row + 1, area.max_row + 1)
    }
    for number, row in enumerate(sheet.iter_rows(), 1):
        if any(str(cell.value).strip() for cell in row if cell.value is not None):
            yield number, [_displayed(merged.get((number, cell.column), cell)) for cell in row]


def _displayed(cell: Any) -> Any:
    """A cell as its sheet shows it: 1.50, 007, 50%, TRUE. Dates are kept as dates."""
    value = cell.value
    if value is None or isinstance(value, bool):
        return "" if value is None else str(value).upper()
    if not isinstance(value, int | float):
        return value
    if form := re.fullmatch(r"(#,##)?(0+)(?:\.(0+))?(%?)", cell.number_format):
        grouped, whole, decimals, percent = form.groups("")
        width = len(whole) + len(decimals) + bool(decimals)
        return f"{value * (100 if percent else 1):0{width}{',' if grouped else ''}.{len(decimals)}f}{percent}"
    return f"{value:.15g}"


def _find_header(lines: Iterable[Line], shape: TableShape) -> tuple[int, list[str]] | None:
    """The number of the last row before the data, and the columns' names."""
    top: list[tuple[int, list[str]]] = []
    with suppress(DataError):  # a wrong delimiter can derail the parser; the right one reports it later
        for number, cells in islice(lines, _HEADER_SEARCH_ROWS):
            top.append((number, [str(cell).strip() for cell in cells]))
            if shape.is_header(top[-1][1]):
                return top[-1]
    without_title = list(dropwhile(lambda line: sum(map(bool, line[1])) < 2, top))
    for body in filter(None, (top, without_title)):
        if names := shape.names_without_header([cells for _, cells in body]):
            return body[0][0] - 1, names
    return None


def _named_rows(
    source: str, lines: Iterable[Line], header_row: int, header: list[str], shape: TableShape
) -> Iterator[Row]:
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise DataError(f"{source}, row {header_row}: the header names the column {repeated[0]!r} twice.")
    width = max(index for index, name in enumerate(header, 1) if name)
    names = [name or f"column {index}" for index, name in enumerate(header[:width], 1)]
    for number, cells in lines:
        # Files joined end to end repeat their header.
        if number <= header_row or (str(cells[0]).strip() == header[0] and cells == header):
            continue
        if len(cells) < width or any(str(cell).strip() for cell in cells[width:]):
            raise DataError(
                f"{source}, row {number}: it has {len(cells)} cells where the table has {width} columns. A cell is "
                "missing, a column has no name, or a cell holds the delimiter without quotation marks around it."
            )
        yield Row(f"{source}, row {number}", dict(zip(names, cells, strict=False)))


def _no_header(path: Path, lines: Iterator[Line], shape: TableShape) -> DataError:
    first = next(lines, None)
    if first is None:
        return DataError(f"{path} is empty.")
    text = ", ".join(map(str, first[1]))
    if "\0" in text:
        return DataError(f"{path} holds NUL bytes. If it is UTF-16 text, pass --encoding utf-16-le.")
    return DataError(f"{path}: found no header that names {shape.expected}. Row {first[0]} is: {text[:120]}")
