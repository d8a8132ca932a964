"""Making room in a sheet's XML for new columns: their widths, and the filter or table that must take them in.

A filter or a table sorts only its own columns, so any that it leaves out would end up beside the wrong questions.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from openpyxl.utils import get_column_letter
from openpyxl.utils.cell import range_boundaries

_FILTER_NAME = "_xlnm._FilterDatabase"


class NewColumns(NamedTuple):
    first: int
    header_row: int
    names: Sequence[str]

    @property
    def last(self) -> int:
        return self.first + len(self.names) - 1


def elements(parent: Any, name: str) -> list[Any]:
    return parent.getElementsByTagNameNS("*", name)


def new_element(kin: Any, name: str, child: Any = None, /, **attributes: object) -> Any:
    """An element with the prefix of `kin`."""
    made = kin.ownerDocument.createElement(f"{kin.prefix}:{name}" if kin.prefix else name)
    for attribute, value in attributes.items():
        made.setAttribute(attribute, str(value))
    if child is not None:
        made.appendChild(child)
    return made


def set_widths(sheet: Any, columns: NewColumns, widths: Sequence[int]) -> None:
    """These replace what the sheet says of those columns, which may be to hide them."""
    (data,) = elements(sheet, "sheetData")
    found = elements(sheet, "cols")
    parent = found[0] if found else data.parentNode.insertBefore(new_element(data, "cols"), data)
    spans = [
        new_element(data, "col", min=number, max=number, width=width, customWidth=1)
        for number, width in enumerate(widths, columns.first)
    ]
    for span in elements(parent, "col"):
        parent.removeChild(span)
        start, end = int(span.getAttribute("min")), int(span.getAttribute("max"))
        for part_start, part_end in ((start, min(end, columns.first - 1)), (max(start, columns.last + 1), end)):
            if part_start <= part_end:
                part = span.cloneNode(deep=False)
                part.setAttribute("min", str(part_start))
                part.setAttribute("max", str(part_end))
                spans.append(part)
    for span in sorted(spans, key=lambda span: int(span.getAttribute("min"))):
        parent.appendChild(span)


def widen_filters(document: Any, columns: NewColumns) -> None:
    """Those of a sheet or of a table, and the sorting that they remember."""
    for area in (*elements(document, "autoFilter"), *elements(document, "sortState")):
        area.setAttribute("ref", _widened(area.getAttribute("ref"), columns))


def widen_filter_name(workbook: Any, sheet_index: int, columns: NewColumns) -> None:
    """The workbook has a hidden name for a sheet's filter, which LibreOffice reads in its place."""
    for name in elements(workbook, "definedName"):
        is_ours = name.getAttribute("name") == _FILTER_NAME and name.getAttribute("localSheetId") == str(sheet_index)
        if is_ours and name.firstChild:
            title, _, area = name.firstChild.data.rpartition("!")
            name.firstChild.data = f"{title}!{_widened(area, columns)}"


def widen_table(document: Any, columns: NewColumns) -> None:
    """If it holds the questions and ends where the new columns begin. One that a query fills has no room for them."""
    table = document.documentElement
    _, top, right, _ = range_boundaries(table.getAttribute("ref"))
    if (top, right) != (columns.header_row, columns.first - 1) or table.getAttribute("tableType") == "queryTable":
        return
    table.setAttribute("ref", _widened(table.getAttribute("ref"), columns))
    widen_filters(document, columns)
    (parent,) = elements(table, "tableColumns")
    ids = [int(column.getAttribute("id")) for column in elements(parent, "tableColumn")]
    for number, name in enumerate(columns.names, max(ids) + 1):
        parent.appendChild(new_element(parent, "tableColumn", id=number, name=name))
    parent.setAttribute("count", str(len(ids) + len(columns.names)))


def _widened(area: str, columns: NewColumns) -> str:
    """
    >>> _widened("$A$3:$G$43", NewColumns(8, 3, ["predicted", "probability"]))
    '$A$3:$I$43'
    """
    if ":" not in area or (range_boundaries(area)[2] or 0) not in range(columns.first - 1, columns.last):
        return area
    return re.sub(r"(:\$?)[A-Z]+", rf"\g<1>{get_column_letter(columns.last)}", area)
