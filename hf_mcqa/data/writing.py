"""Files we write: whole or not at all, and never with a user's text as a formula."""

import csv
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hf_mcqa.data.rows import DATA_SUFFIXES, is_hidden, visible_files
from hf_mcqa.errors import DataError, SettingsError

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_XLSX_CELL_LIMIT = 32_767


def check_output(
    path: str | os.PathLike[str], overwrite: bool, suffixes: Sequence[str], inputs: Iterable[object] = ()
) -> Path:
    """Refuse, before any work is done, an output file that would cost the user another."""
    path = Path(path).expanduser()
    if path.is_dir() or path.suffix.lower() not in suffixes:
        raise SettingsError(f"Cannot write {path}: name a file that ends in {' or '.join(suffixes)}.")
    check_apart(path, inputs, is_read_as_data=path.suffix.lower() in DATA_SUFFIXES)
    if path.exists() and not overwrite:
        raise SettingsError(f"{path} exists. Choose another name, or pass --overwrite.")
    return path


def check_apart(output: Path, inputs: Iterable[object], is_read_as_data: bool = True) -> None:
    """Refuse an output that is one of the `inputs`, or would be read with one. Those that are no paths are ignored."""
    for source in as_paths(inputs):
        if source.is_dir() and is_read_as_data and _is_listed_in(output.resolve(), source.resolve()):
            raise SettingsError(f"{output} is inside the input {source}, and would be read back. Write it elsewhere.")
        files = visible_files(source) if source.is_dir() else [source]
        if output.is_file() and any(map(output.samefile, files)):
            raise SettingsError(f"{output} is also an input, and would be lost. Write to another file.")


def as_paths(values: Iterable[object]) -> list[Path]:
    """Those of `values` that name a file or a folder that exists."""
    paths = (Path(value).expanduser() for value in values if value and isinstance(value, str | os.PathLike))
    return [path for path in paths if path.exists()]


def _is_listed_in(path: Path, folder: Path) -> bool:
    return path.is_relative_to(folder) and not is_hidden(path.relative_to(folder))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once it is written whole."""
    path = path.resolve()  # through a link, not over it
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        if path.exists():
            scratch.touch(mode=0o600)  # the old file may be private
        yield scratch
        move_over(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def move_over(source: Path, target: Path) -> None:
    """Move `source` to `target`, with the permissions of the file that it replaces."""
    if target.is_file():
        shutil.copymode(target, source)
    source.replace(target)


def json_line(row: Mapping[str, Any]) -> str:
    return json.dumps(row, ensure_ascii=False, default=str) + "\n"


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, ensure_ascii=False, indent=2, default=str) + "\n")


def write_json_lines(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.writelines(map(json_line, rows))


def write_table(path: Path, rows: Iterable[Sequence[Any]], for_excel: bool = True) -> None:
    """Write .csv, .tsv or .xlsx, as the name says."""
    suffix = path.suffix.lower()
    with replacing(path) as scratch:
        if suffix == ".xlsx":
            _write_workbook(scratch, rows)
            return
        # Excel reads UTF-8 only behind a byte-order mark.
        with scratch.open("w", encoding="utf-8-sig" if for_excel else "utf-8", newline="") as file:
            writer = csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",")
            writer.writerows([_inert(cell) for cell in row] for row in rows)


def _inert(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def workbook_text(text: str) -> str:
    """`text` as a workbook's cell can hold it."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    if len(text) > _XLSX_CELL_LIMIT:
        raise DataError(f"An .xlsx cell holds {_XLSX_CELL_LIMIT:,} characters at most. Write a .csv file instead.")
    return ILLEGAL_CHARACTERS_RE.sub(" ", text)


def _write_workbook(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import WriteOnlyCell

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("Answers")

    def as_text(value: str) -> Any:
        cell = WriteOnlyCell(sheet, workbook_text(value))
        cell.data_type = "s"
        return cell

    for row in rows:
        sheet.append([as_text(cell) if isinstance(cell, str) else cell for cell in row])
    workbook.save(path)


def markdown_table(rows: Sequence[Sequence[Any]]) -> str:
    """A table that also reads well in a terminal. The first row is its header."""
    cells = [[str(cell).replace("|", "\\|") for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in cells)


def render_template(template: Path, **values: Any) -> str:
    """Fill an HTML template, with every value escaped."""
    import jinja2

    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(template.parent), autoescape=True)
    return environment.get_template(template.name).render(values)
