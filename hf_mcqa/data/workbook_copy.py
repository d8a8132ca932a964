"""A copy of a user's workbook, with more cells in one sheet.

openpyxl would save it without its charts, shapes and formulas' values. So only that sheet's XML is edited, with a
parser that keeps its prefixes, and every other part is copied as it is.
"""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any
from xml.dom import minidom
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl
from openpyxl.utils import get_column_letter
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

from hf_mcqa.data.writing import replacing, workbook_text


def write_copy(source: Path, target: Path, title: str, added: Mapping[int, Sequence[Any]], header_row: int) -> None:
    """`added` gives by row number the cells to put to the right of all that the sheet `title` holds."""
    with warnings.catch_warnings(action="ignore"), closing(openpyxl.load_workbook(source, read_only=True)) as workbook:
        part = workbook[title]._worksheet_path
    with ZipFile(source) as original, replacing(target) as scratch, ZipFile(scratch, "w", ZIP_DEFLATED) as copy:
        for name in original.namelist():
            content = original.read(name)
            copy.writestr(name, _with_cells(content, added, header_row) if name == part else content)


def _with_cells(xml: bytes, added: Mapping[int, Sequence[Any]], header_row: int) -> bytes:
    sheet: Any = minidom.parseString(xml)
    rows = _numbered(sheet.getElementsByTagNameNS("*", "row"), int)
    cells = {number: _numbered(row.getElementsByTagNameNS("*", "c"), _column_of) for number, row in rows.items()}
    filled = [column for own in cells.values() for column, cell in own.items() if cell.hasChildNodes()]
    merged = [range_boundaries(area.getAttribute("ref")) for area in sheet.getElementsByTagNameNS("*", "mergeCell")]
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
    for dimension in sheet.getElementsByTagNameNS("*", "dimension"):  # it is optional, and no longer true
        dimension.parentNode.removeChild(dimension)
    return sheet.toxml(encoding="UTF-8")


def _numbered(elements: Sequence[Any], number_of: Any) -> dict[int, Any]:
    """Rows or cells by their number. One that does not give its own follows the one before."""
    numbered, number = {}, 0
    for element in elements:
        number = number_of(element.getAttribute("r")) if element.hasAttribute("r") else number + 1
        numbered[number] = element
    return numbered


def _column_of(reference: str) -> int:
    return coordinate_to_tuple(reference)[1]


def _cell(row: Any, reference: str, value: Any, style: str) -> Any:
    """A number, or a text that can never be taken for a formula."""

    def element(name: str, child: Any = None) -> Any:
        made = row.ownerDocument.createElement(f"{row.prefix}:{name}" if row.prefix else name)
        if child is not None:
            made.appendChild(child)
        return made

    if isinstance(value, str):
        cell = element("c", element("is", element("t", row.ownerDocument.createTextNode(workbook_text(value)))))
        cell.setAttribute("t", "inlineStr")
    else:
        cell = element("c", None if value is None else element("v", row.ownerDocument.createTextNode(str(value))))
    cell.setAttribute("r", reference)
    if style:
        cell.setAttribute("s", style)
    return cell
