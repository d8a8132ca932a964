"""Files and folders as rows: JSON, JSON Lines, CSV, TSV, Parquet, xlsx, Aiken and GIFT."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from hf_mcqa.data.cells import Row
from hf_mcqa.data.nesting import Unnester
from hf_mcqa.data.options import FileOptions, ReadOptions
from hf_mcqa.data.tables import TableShape, read_delimited, read_workbook
from hf_mcqa.errors import DataError

logger = logging.getLogger(__name__)

MAX_NESTING = 50
_JSON_LINES = (".jsonl", ".ndjson")
DATA_SUFFIXES = (".json", *_JSON_LINES, ".csv", ".tsv", ".txt", ".parquet", ".xlsx", ".gift", ".aiken")
_TELLING_CHARACTERS = 20_000
_JSON_START = re.compile(r'\{\s*["}]|\[\s*[\[\]{"]')
# Decimals stay as they were written: a choice of 1.50 is not 1.5.
_decode_json = json.JSONDecoder(parse_float=str, parse_constant=lambda name: None).raw_decode


def read_rows(path: Path, options: ReadOptions, shape: TableShape) -> Iterator[Row]:
    """Every row of a file, or of all data files below a folder, in order."""
    unnester = Unnester(shape, options)
    if not path.is_dir():
        return _read_file(path, _format(path, options), options, shape, unnester)
    return chain.from_iterable(_read_file(*found, options, shape, unnester) for found in _data_files(path, options))


def _data_files(folder: Path, options: FileOptions) -> Iterator[tuple[Path, str]]:
    for file in visible_files(folder):
        if file.suffix.lower() in DATA_SUFFIXES and (suffix := _format(file, options)) != ".txt":
            yield file, suffix
        else:
            logger.info("Skipping %s: not a data file.", file)


def visible_files(folder: Path) -> list[Path]:
    """The files below a folder that are not hidden, in order."""
    return [file for file in sorted(folder.rglob("*")) if file.is_file() and not is_hidden(file.relative_to(folder))]


def is_hidden(path: Path) -> bool:
    """Whether `path` is, or is in, a dot file, one of Office's lock files or macOS's archive leftovers."""
    return any(part.startswith((".", "~$", "__MACOSX")) for part in path.parts)


@contextmanager
def reading(path: Path, options: FileOptions) -> Iterator[None]:
    """Turn a failure to open or decode `path` into a message."""
    try:
        yield
    except UnicodeError:
        raise DataError(
            f"{path} is not {options.encoding} text. Name its encoding with --encoding: Japanese Excel saves cp932, "
            'Western Excel cp1252, and "Unicode text" is utf-16.'
        ) from None
    except (OSError, EOFError) as error:
        raise DataError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


@contextmanager
def open_text(path: Path, options: FileOptions, newline: str | None = None) -> Iterator[TextIO]:
    with reading(path, options), path.open(encoding=options.codec, newline=newline) as file:
        yield file


def _format(path: Path, options: FileOptions) -> str:
    """A file's suffix; for a .txt file, that of the format which its start shows."""
    if path.suffix.lower() != ".txt":
        return path.suffix.lower()
    with open_text(path, options) as file:
        start = file.read(_TELLING_CHARACTERS).lstrip()
    if _JSON_START.match(start):
        return ".json"
    from hf_mcqa.data.moodle import is_aiken, is_gift  # compiling its patterns would slow every command's start

    return ".aiken" if is_aiken(start) else ".gift" if is_gift(start) else ".txt"


def _read_file(path: Path, suffix: str, options: ReadOptions, shape: TableShape, unnester: Unnester) -> Iterator[Row]:
    with reading(path, options):
        path.stat()
        if suffix not in DATA_SUFFIXES:
            raise DataError(f"{path}: cannot read this kind of file. Save it as one of {', '.join(DATA_SUFFIXES)}.")
        if suffix == ".xlsx":
            yield from read_workbook(path, options.sheet, shape)
        elif suffix in (".parquet", ".json", *_JSON_LINES):
            for place, value in _parquet_values(path) if suffix == ".parquet" else json_values(path, options):
                yield from unnester.rows(value, place)
        elif suffix in (".aiken", ".gift"):
            from hf_mcqa.data.moodle import read_aiken, read_gift

            with open_text(path, options) as file:
                yield from (read_aiken if suffix == ".aiken" else read_gift)(path, file)
        else:
            with open_text(path, options, newline="") as file:
                yield from read_delimited(path, file, shape)


def _parquet_values(path: Path) -> Iterator[tuple[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        batches = pyarrow.parquet.ParquetFile(path).iter_batches(4_096)
        for number, cells in enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1):
            yield f"{path}, row {number}", cells
    except pyarrow.ArrowException as error:
        raise DataError(f"{path} is not a readable Parquet file: {error}") from None


def json_values(path: Path, options: FileOptions) -> Iterator[tuple[str, Any]]:
    """Each line's value, or each item of a document that is a list, or else the document; with its place."""
    name = str(path)
    with open_text(path, options) as file:
        # JSON Lines are often named .json, and a document may stand on one line, so the first two lines decide.
        lines = filter(None, map(str.strip, file))
        first, second = next(lines, ""), next(lines, "")
        file.seek(0)
        is_whole = first[:1] + first[-1:] in ("{}", "[]")
        if not first or (second and (is_whole or (path.suffix.lower() in _JSON_LINES and first not in "[{"))):
            for number, line in enumerate(file, 1):
                if not line.isspace():
                    yield f"{name}, line {number}", _parse(line, path, number)
            return
        document = _parse(file.read(), path, 1)
    if isinstance(document, list):
        yield from ((f"{name}, item {number}", value) for number, value in enumerate(document, 1))
    else:
        yield name if second else f"{name}, line 1", document


def _parse(text: str, path: Path, line: int) -> Any:
    try:
        text = text.rstrip()
        value, end = _decode_json(text, len(text) - len(text.lstrip()))
        if end < len(text):
            raise json.JSONDecodeError("Extra data", text, len(text) - len(text[end:].lstrip()))
        if text.count("[") + text.count("{") <= MAX_NESTING or not _is_too_deep(value):
            return value
    except json.JSONDecodeError as error:
        place = f"{path}, line {line + error.lineno - 1}"
        raise DataError(f"{place}: not valid JSON ({error.msg}, column {error.colno}).") from None
    except ValueError as error:
        raise DataError(f"{path}, line {line}: {error}") from None
    except RecursionError:
        pass
    raise DataError(f"{path}, line {line}: the JSON is nested more than {MAX_NESTING} levels deep.")


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING):
        items = chain.from_iterable(outer.values() if isinstance(outer, dict) else outer for outer in level)
        if not (level := [item for item in items if type(item) in (dict, list)]):
            return False
    return True
