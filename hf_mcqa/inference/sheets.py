"""The user's own table, given back with more columns."""

import json
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hf_mcqa.data import Question, QuestionSet, ReadOptions, Source
from hf_mcqa.data.cells import SheetPlace
from hf_mcqa.data.classification import RecordForm
from hf_mcqa.data.marks import plain_mark, shift_mark
from hf_mcqa.data.sources import source_rows
from hf_mcqa.data.writing import write_table

logger = logging.getLogger(__name__)


class Sheet(NamedTuple):
    names: list[str]
    rows: Sequence[Mapping[str, Any]]
    answer_column: str
    #: The index of each question's row, and why some other rows have none.
    question_rows: Sequence[int]
    causes: dict[int, str]
    #: The workbook, if all rows come from one, and where each stands in it.
    workbook: Path | None = None
    places: Sequence[SheetPlace] = ()

    def write(self, path: Path, names: Sequence[str], added: Iterable[Sequence[Any]], cause_under: str) -> None:
        """Write the rows with more columns. `added` has each question's cells; a row with no question says why."""
        cells = dict(zip(self.question_rows, added, strict=True))
        cells |= {row: [cause if name == cause_under else None for name in names] for row, cause in self.causes.items()}
        workbook = self.workbook if path.suffix.lower() == ".xlsx" else None
        # Excel takes a table with both `Result` and `result` for a damaged one.
        header = with_added_names(self.names, names, ignoring_case=bool(workbook))
        new_names = header[len(self.names) :]
        if workbook:
            from hf_mcqa.data.workbook_copy import write_copy  # openpyxl is slow to import

            title, header_row, _ = self.places[0]
            by_number = {self.places[row].number: own for row, own in cells.items()}
            write_copy(workbook, path, title, {header_row: new_names, **by_number}, header_row)
            what = f"a copy of {workbook}, whose sheet {title} has"
        else:
            rows = ([*map(row.get, self.names), *cells.get(n, [None] * len(names))] for n, row in enumerate(self.rows))
            write_table(path, [header, *rows])
            what = f"{len(self.rows):,} rows, with"
        logger.info("Wrote %s: %s the new columns %s.", path, what, ", ".join(new_names))


def with_added_names(names: Sequence[str], added: Sequence[str], ignoring_case: bool = False) -> list[str]:
    """A header with more columns. One whose name is taken gets its number too."""
    taken = [name.lower() for name in names] if ignoring_case else names
    return [*names, *(name if name not in taken else f"{name} {n}" for n, name in enumerate(added, len(names) + 1))]


def sheet_for(questions: QuestionSet, source: Source, options: ReadOptions, form: RecordForm | None) -> Sheet:
    """The rows that `questions` were read from."""
    return _own_sheet(questions, source, options, form) or _new_sheet(questions)


def _own_sheet(questions: QuestionSet, source: Source, options: ReadOptions, form: RecordForm | None) -> Sheet | None:
    """The source's own rows, unless it is nested and so has no columns to keep."""
    account, rows, places = questions.account, [], []
    for row in source_rows(source, options, form):
        if isinstance(row, Question) or any(isinstance(cell, dict | list) for cell in row.cells.values()):
            return None
        rows.append(row.cells)
        places += [row.in_sheet] if row.in_sheet else []
    if not rows or len(set(account.rows)) < len(questions):
        return None
    names = list(dict.fromkeys(name for row in rows for name in row))
    answer_column = form.label_column(names) if form else account.answer_column
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    workbook = path if path and places and path.is_file() else None
    causes = {fault.row: fault.cause for fault in account.left_out}
    return Sheet(names, rows, answer_column or "", account.rows, causes, workbook, places)


def _new_sheet(questions: QuestionSet) -> Sheet:
    rows, causes = list(map(_as_row, questions)), {}
    for earlier, fault in enumerate(questions.account.left_out):
        rows.insert(fault.position + earlier, {"id": fault.id})
        causes[fault.position + earlier] = fault.cause
    names = sorted({name: None for row in rows for name in row}, key=lambda name: name == "answer")
    return Sheet(names, rows, "answer", [index for index in range(len(rows)) if index not in causes], causes)


class Notation:
    """Writes an answer as the source writes its keys."""

    def __init__(self, questions: Sequence[Question], sheet: Sheet) -> None:
        keys = [sheet.rows[index].get(sheet.answer_column) for index in sheet.question_rows]
        labelled = [
            (str(key).strip(), question.label, question.answer)
            for key, question in zip(keys, questions, strict=True)
            if question.label is not None and key is not None
        ]
        # How the first labelled row writes its mark shows how to write any other.
        has_marks = any(key != text for key, _, text in labelled)
        self._example = labelled[0] if has_marks and plain_mark(labelled[0][0]) else None
        self._uses_marks = not labelled and all(question.marks for question in questions)

    def of(self, question: Question, choice: int) -> str:
        if self._example:
            key, label, _ = self._example
            return shift_mark(key, choice - label) or question.choices[choice]
        return question.marks[choice] if self._uses_marks else question.choices[choice]


def _as_row(question: Question) -> dict[str, Any]:
    marks = [shift_mark("A", index) or f"choice {index + 1}" for index in range(len(question.choices))]
    others = {
        name: json.dumps(cell, ensure_ascii=False, default=str) if isinstance(cell, dict | list) else cell
        for name, cell in question.columns.items()
    }
    return (
        others
        | {"id": question.id, "context": question.context, "question": question.stem}
        | ({} if question.blank is None else {"blank": question.blank})
        | dict(zip(marks, question.choices, strict=True))
        | {"answer": None if question.label is None else marks[question.label]}
    )
