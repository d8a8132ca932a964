"""A copy of a user's workbook, with more cells in one sheet.

openpyxl would save it without its charts, shapes and formulas' values. So only the XML that must change is edited, with
a parser that keeps its prefixes, and every other part is copied as it is.
"""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any
from xml.dom import minidom
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.utils import get_column_letter
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

from hf_mcqa.data import workbook_ranges as ranges
from hf_mcqa.data.workbook_ranges import NewColumns, elements, new_element
from hf_mcqa.data.writing import replacing, workbook_text

# In characters. The margin holds a filter's button.
_MARGIN, _WIDEST = 4, 50


def write_copy(source: Path, target: Path, title: str, added: Mapping[int, Sequence[Any]], header_row: int) -> None:
    """`added` gives by row number the cells to put to the right of all that the sheet `title` holds."""
    with warnings.catch_warnings(action="ignore"), closing(openpyxl.load_workbook(source, read_only=True)) as workbook:
        part, index = workbook[title]._worksheet_path, workbook.sheetnames.index(title)
    with ZipFile(source) as original, replacing(target) as scratch, ZipFile(scratch, "w", ZIP_DEFLATED) as copy:
        sheet = minidom.parseString(original.read(part))
        books, tables = _related(original, "", "officeDocument"), _related(original, part, "table")
        columns = _add_cells(sheet, added, header_row)
        ranges.set_widths(sheet, columns, [_width(cells) for cells in zip(*added.values(), strict=True)])
        ranges.widen_filters(sheet, columns)
        for book in books.values():
            ranges.widen_filter_name(book, index, columns)
        for table in tables.values():
            ranges.widen_table(table, columns)
        edited = {part: sheet} | books | tables
        for name in original.namelist():
            copy.writestr(name, edited[name].toxml(encoding="UTF-8") if name in edited else original.read(name))


def _related(archive: ZipFile, part: str, kind: str) -> dict[str, Any]:
    """The parts of this `kind` that `part` refers to, parsed, by their names."""
    listing = get_rels_path(part)
    links = get_dependents(archive, listing) if listing in archive.namelist() else ()
    names = [link.target for link in links if link.Type.endswith(f"/{kind}")]
    return {name: minidom.parseString(archive.read(name)) for name in names}


def _add_cells(sheet: Any, added: Mapping[int, Sequence[Any]], header_row: int) -> NewColumns:
    rows = _numbered(elements(sheet, "row"), int)
    cells = {number: _numbered(elements(row, "c"), _column_of) for number, row in rows.items()}
    filled = [column for own in cells.values() for column, cell in own.items() if cell.hasChildNodes()]
    merged = [range_boundaries(area.getAttribute("ref")) for area in elements(sheet, "mergeCell")]
    first = 1 + max([*filled, *(right for _, _, right, bottom in merged if bottom >= header_row)])
    for number in added.keys() & rows.keys():
        row, own = rows[number], cells[number]
        last_filled = next((cell for cell in reversed(own.values()) if cell.hasChildNodes()), None)
        style = last_filled.getAttribute("s") if last_filled and number == header_row else ""
        following = next((cell for column, cell in own.items() if column >= first + len(added[number])), None)
        for column, value in enumerate(added[number], first):
            if column in own:  # it has a format, and no more
                row.removeChild(own[column])
            row.insertBefore(_cell(row, f"{get_column_letter(column)}{number}", value, style), following)
        if row.hasAttribute("spans"):
            row.removeAttribute("spans")
    for dimension in elements(sheet, "dimension"):  # it is optional, and no longer true
        dimension.parentNode.removeChild(dimension)
    return NewColumns(first, header_row, added[header_row])


def _width(cells: Sequence[Any]) -> int:
    return min(max(len(cell) for cell in cells if isinstance(cell, str)) + _MARGIN, _WIDEST)


def _numbered(found: Sequence[Any], number_of: Any) -> dict[int, Any]:
    """Rows or cells by their number. One that does not give its own follows the one before."""
    numbered, number = {}, 0
    for element in found:
        number = number_of(element.getAttribute("r")) if element.hasAttribute("r") else number + 1
        numbered[number] = element
    return numbered


def _column_of(reference: str) -> int:
    return coordinate_to_tuple(reference)[1]


def _cell(row: Any, reference: str, value: Any, style: str) -> Any:
    """A number, or a text that can never be taken for a formula."""
    text_node = row.ownerDocument.createTextNode
    if isinstance(value, str):
        content = new_element(row, "is", new_element(row, "t", text_node(workbook_text(value))))
        cell = new_element(row, "c", content, r=reference, t="inlineStr")
    else:
        content = None if value is None else new_element(row, "v", text_node(str(value)))
        cell = new_element(row, "c", content, r=reference)
    if style:
        cell.setAttribute("s", style)
    return cell
