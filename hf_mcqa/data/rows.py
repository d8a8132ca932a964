"""Files and folders as rows: JSON, JSON Lines, CSV, TSV, Parquet and xlsx."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from hf_mcqa.data.options import FileOptions
from hf_mcqa.data.tables import Row, TableShape, read_delimited, read_workbook
from hf_mcqa.errors import DataError

logger = logging.getLogger(__name__)

MAX_NESTING = 50
_JSON_LINES = (".jsonl", ".ndjson")
DATA_SUFFIXES = (".json", *_JSON_LINES, ".csv", ".tsv", ".txt", ".parquet", ".xlsx")
# Decimals stay as they were written: a choice of 1.50 is not 1.5.
_decode_json = json.JSONDecoder(parse_float=str, parse_constant=lambda name: None).decode


def read_rows(path: Path, options: FileOptions, shape: TableShape) -> Iterator[Row]:
    """Every row of a file, or of all data files below a folder, in order."""
    if not path.is_dir():
        yield from _read_file(path, options, shape)
        return
    for file in visible_files(path):
        suffix = file.suffix.lower()
        if suffix in DATA_SUFFIXES and (suffix != ".txt" or _looks_like_json(file, options)):
            yield from _read_file(file, options, shape)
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


def _read_file(path: Path, options: FileOptions, shape: TableShape) -> Iterator[Row]:
    suffix = path.suffix.lower()
    with reading(path, options):
        path.stat()
        if suffix not in DATA_SUFFIXES:
            raise DataError(f"{path}: cannot read this kind of file. Save it as one of {', '.join(DATA_SUFFIXES)}.")
        if suffix == ".xlsx":
            yield from read_workbook(path, options.sheet, shape)
        elif suffix == ".parquet":
            yield from _read_parquet(path)
        elif suffix == ".json" or suffix in _JSON_LINES or (suffix == ".txt" and _looks_like_json(path, options)):
            with path.open(encoding=options.codec) as file:
                yield from _read_json(path, file)
        else:
            with path.open(encoding=options.codec, newline="") as file:
                yield from read_delimited(path, file, shape)


def _looks_like_json(path: Path, options: FileOptions) -> bool:
    with reading(path, options), path.open(encoding=options.codec) as file:
        return file.read(1_000).lstrip().startswith(("{", "["))


def _read_parquet(path: Path) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        batches = pyarrow.parquet.ParquetFile(path).iter_batches(4_096)
        for number, cells in enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1):
            yield Row(f"{path}, row {number}", cells)
    except pyarrow.ArrowException as error:
        raise DataError(f"{path} is not a readable Parquet file: {error}") from None


def _read_json(path: Path, file: TextIO) -> Iterator[Row]:
    # JSON Lines are often named .json, so the first line decides: a whole object on it means one a line.
    first = next((line.strip() for line in file if line.strip()), "")
    file.seek(0)
    if not first or (first.startswith("{") and (first.endswith("}") or path.suffix.lower() in _JSON_LINES)):
        for number, line in enumerate(file, 1):
            if not line.isspace():
                yield from _records(_parse(line.rstrip(), path, number), f"{path}, line {number}")
    else:
        yield from _records(_parse(file.read(), path, 1), str(path))


def _parse(text: str, path: Path, line: int) -> Any:
    try:
        value = _decode_json(text)
        if text.count("[") + text.count("{") <= MAX_NESTING or _depth(value) <= MAX_NESTING:
            return value
    except json.JSONDecodeError as error:
        place = f"{path}, line {line + error.lineno - 1}"
        raise DataError(f"{place}: not valid JSON ({error.msg}, column {error.colno}).") from None
    except ValueError as error:
        raise DataError(f"{path}, line {line}: {error}") from None
    except RecursionError:
        pass
    raise DataError(f"{path}, line {line}: the JSON is nested more than {MAX_NESTING} levels deep.")


def _depth(value: Any) -> int:
    if isinstance(value, dict | list):
        return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)
    return 0


def _records(value: Any, place: str) -> Iterator[Row]:
    """The records in a JSON value: itself, a list of them, a table of them by id, or a wrapper around a list."""
    if isinstance(value, list):
        for number, item in enumerate(value, 1):
            yield _record(item, f"{place}, item {number}")
    elif isinstance(value, dict) and value and all(isinstance(item, dict) and len(item) > 2 for item in value.values()):
        for key, item in value.items():
            yield Row(f"{place}, item {key!r}", item if "id" in item else {"id": key, **item})
    elif isinstance(value, dict) and (key := _wrapped_list(value)):
        # What the wrapper says once, such as a passage, holds for each record.
        shared = {name: cell for name, cell in value.items() if name not in (key, "id")}
        for row in _records(value[key], place):
            yield Row(row.place, shared | row.cells)
    else:
        yield _record(value, place)


def _wrapped_list(value: dict[str, Any]) -> str | None:
    for key in ("data", "questions", "items", "examples", "records"):
        if isinstance(items := value.get(key), list) and items and isinstance(items[0], dict):
            return key
    return None


def _record(value: Any, place: str) -> Row:
    if not isinstance(value, dict):
        raise DataError(f"{place}: expected an object with named fields, and found {json.dumps(value)[:40]}.")
    return Row(place, value)
