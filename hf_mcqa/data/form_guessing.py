"""How to read a table of texts and labels for which there is no task file."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from hf_mcqa.data.cells import is_filled
from hf_mcqa.data.classification import RecordForm, plain_label
from hf_mcqa.data.loading import read_quietly
from hf_mcqa.data.names import find_name, one_line, usually
from hf_mcqa.data.options import ReadOptions, split_names
from hf_mcqa.data.rows import read_rows
from hf_mcqa.errors import DataError

logger = logging.getLogger(__name__)

_MOST_LABELS = 100
#: Of a pattern's own, so no field may have them.
_RESERVED = ("mask", "sep", "choice")


class _AnyTable:
    """The `TableShape` of a table whose columns are not known yet."""

    quoted = True

    def is_header(self, names: list[str]) -> bool:
        return sum(map(bool, names)) > 1

    def is_record(self, cells: Mapping[str, Any]) -> bool:
        return sum(not isinstance(cell, dict | list) for cell in cells.values()) > 1

    def names_without_header(self, rows: list[list[str]]) -> None:
        return None

    def why_no_header(self, names: list[str]) -> str:
        return "expected a header that names a column of texts and one of labels"


def read_as_records_if_need_be(files: Sequence[str], options: ReadOptions) -> RecordForm | None:
    """None if `files` hold questions with choices; else their form as records to classify."""
    try:
        read_quietly(files[0], replace(options, skip_invalid_rows=True), "ignored")
        return None
    except DataError as error:
        as_questions = str(error)
    try:
        form = guess_form(files, options)
    except DataError as error:
        if str(error) == as_questions:
            raise
        raise DataError(f"{as_questions}\nNor does it hold texts to classify. {error}") from None
    logger.info(
        "%s has no choices that could be read, so it is taken for texts to classify: text = %s; label = %s.",
        *(files[0], ", ".join(columns[0] for columns in form.fields.values()), form.label_columns[0]),
    )
    return form


def guess_form(files: Sequence[str], options: ReadOptions) -> RecordForm:
    """The form of `files`: their labels are all that stand in the labels' column."""
    rows = chain.from_iterable(read_rows(Path(file).expanduser(), options, _AnyTable()) for file in files)
    columns: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        for name, cell in row.cells.items():
            columns[name] += [str(cell).strip()] if is_filled(cell) and not isinstance(cell, dict | list) else []
    if not columns:
        raise DataError(f"{files[0]} has no rows.")
    try:
        label = _label_column(tuple(columns), options)
        id = _named(options.id_column, columns) or next(iter(usually("record id", tuple(columns))), None)
        texts = _text_columns({name: cells for name, cells in columns.items() if name not in (label, id)}, options)
        labels = _labels(label, columns[label])
    except DataError as error:
        raise DataError(f"{files[0]}: {error}.") from None
    fields = {_field_name(name, number): [name] for number, name in enumerate(texts, 1)}
    main = max(fields, key=lambda field: sum(map(len, columns[fields[field][0]])))
    return RecordForm(labels, fields, [label], optional=[field for field in fields if field != main], id_column=id)


def _named(flag: str | None, names: Any) -> str | None:
    if flag and find_name(flag, names) is None:
        raise DataError(f"there is no column {flag!r} among {_listed(names)}")
    return find_name(flag, names) if flag else None


def _label_column(names: tuple[str, ...], options: ReadOptions) -> str:
    label = _named(options.answer_column, names) or next(iter(usually("record label", names)), None)
    if label is None:
        raise DataError(f"none of its columns ({_listed(names)}) is named like labels. Name it with --answer_column")
    return label


def _text_columns(columns: dict[str, list[str]], options: ReadOptions) -> list[str]:
    """Those that the flags name, or that have usual names; else only the longest, since any other might be a reply or
    a note that gives the label away."""
    flags = [*split_names(options.context_column), *split_names(options.question_column)]
    if named := [name for flag in flags if (name := _named(flag, columns))]:
        return named
    filled = {name: cells for name, cells in columns.items() if cells}
    if not filled:
        raise DataError("it has no column of texts beside its labels")
    usual = usually("record text", tuple(filled))
    return [name for name in filled if name in usual] or [max(filled, key=lambda name: sum(map(len, filled[name])))]


def _labels(column: str, cells: list[str]) -> list[str]:
    """Each label in its commonest spelling: "Billing" and "billing" are one."""
    spellings: dict[str, str] = {}
    for label, _ in Counter(cells).most_common():
        spellings.setdefault(plain_label(label), label)
    labels = sorted(spellings.values())
    if not 2 <= len(labels) <= _MOST_LABELS:
        raise DataError(f"its column {column!r} has {len(labels):,} different labels, and needs 2 to {_MOST_LABELS}")
    if codes := [label for label in labels if not any(map(str.isalpha, label)) or (label.isascii() and not label[1:])]:
        raise DataError(
            f"labels such as {codes[0]!r} are no words, and a masked LM needs their meaning. Write each label's name "
            "in the file, or give the words in a --task file"
        )
    return labels


def _field_name(column: str, number: int) -> str:
    return column if column.isidentifier() and column not in _RESERVED else f"text_{number}"


def _listed(names: Any) -> str:
    return ", ".join(map(one_line, names))[:200]
