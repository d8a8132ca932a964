"""Answers as a file: JSON Lines, the user's own spreadsheet with three more columns, or a leaderboard's id,letter."""

import heapq
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from hf_mcqa.data import Question, QuestionSet, ReadOptions, Source
from hf_mcqa.data.classification import RecordForm
from hf_mcqa.data.marks import plain_mark, shift_mark
from hf_mcqa.data.sources import source_rows
from hf_mcqa.data.writing import TABLE_SUFFIXES, check_output, write_json_lines, write_table
from hf_mcqa.errors import SettingsError
from hf_mcqa.runs.answers import Answer, Unanswered

_ADDED = ("predicted", "probability", "result")


def check_predictions_file(
    name: str | os.PathLike[str] | None,
    output_format: str,
    overwrite: bool,
    inputs: Iterable[object],
    suffixes: tuple[str, ...] = (".jsonl", ".json", *TABLE_SUFFIXES),
) -> Path | None:
    if name is None and output_format == "leaderboard":
        raise SettingsError("--output_format leaderboard needs an --output_file.")
    if name is None:
        return None
    return check_output(name, overwrite, (".csv",) if output_format == "leaderboard" else suffixes, inputs)


def with_unanswered(answers: Iterable[Answer], questions: QuestionSet) -> Iterator[Answer | Unanswered]:
    """The answers, and in its place among them each row that had to be left out."""
    unanswered = ((fault.position, Unanswered(fault.id, fault.cause)) for fault in questions.account.left_out)
    numbered: Iterable[tuple[int, Answer | Unanswered]] = heapq.merge(unanswered, enumerate(answers), key=itemgetter(0))
    return (answer for _, answer in numbered)


def write_plain_answers(
    path: Path, output_format: str, answers: Iterable[Answer | Unanswered], with_scores: bool = False
) -> None:
    if output_format == "leaderboard":
        write_table(path, ([answer.id, _letter(answer.prediction)] for answer in answers), for_excel=False)
    else:
        write_json_lines(path, (answer.to_dict(with_scores) for answer in answers))


def _letter(prediction: int | None) -> str | int:
    return "" if prediction is None else shift_mark("A", prediction) or prediction


def answer_sheet(
    questions: QuestionSet,
    answers: Iterable[Answer],
    source: Source,
    options: ReadOptions,
    form: RecordForm | None,
    with_scores: bool = False,
) -> Iterator[list[Any]]:
    """The rows of `source`, each with the answer in the source's own notation, its probability, and right or wrong."""
    sheet = sheet_for(questions, source, options, form)
    notation = _Notation(questions, [sheet.rows[index].get(sheet.answer_column) for index in sheet.question_rows])
    most_choices = max(len(question.choices) for question in questions) if with_scores else 0
    wanted = [*_ADDED, *(f"score {number}" for number in range(1, most_choices + 1))]
    names = sheet.names
    yield with_added_names(names, wanted)
    answered, has_question = zip(questions, answers, strict=True), set(sheet.question_rows)
    for index, row in enumerate(sheet.rows):
        added: list[Any] = [None, None, sheet.causes.get(index)]
        if index in has_question:
            question, answer = next(answered)
            result = "" if question.label is None else "right" if answer.prediction == question.label else "wrong"
            added = [notation.of(question, answer), round(max(answer.probabilities), 4), result]
            added += [round(score, 4) for score in answer.scores[:most_choices]]
        yield [*(row.get(name) for name in names), *added, *[None] * (len(wanted) - len(added))]
    next(answered, None)  # lets the model report on the questions that it had to cut


def with_added_names(names: Sequence[str], added: Sequence[str]) -> list[str]:
    """A header with more columns. One whose name is taken gets its number too."""
    return [*names, *(name if name not in names else f"{name} {n}" for n, name in enumerate(added, len(names) + 1))]


class Sheet(NamedTuple):
    names: list[str]
    rows: Sequence[Mapping[str, Any]]
    answer_column: str
    #: The index of each question's row, and why some other rows have none.
    question_rows: Sequence[int]
    causes: dict[int, str]


def sheet_for(questions: QuestionSet, source: Source, options: ReadOptions, form: RecordForm | None) -> Sheet:
    """The rows that `questions` were read from."""
    return _own_sheet(questions, source, options, form) or _new_sheet(questions)


def _own_sheet(questions: QuestionSet, source: Source, options: ReadOptions, form: RecordForm | None) -> Sheet | None:
    """The source's own rows, unless it is nested and so has no columns to keep."""
    account, rows = questions.account, []
    for row in source_rows(source, options, form):
        if isinstance(row, Question) or any(isinstance(cell, dict | list) for cell in row.cells.values()):
            return None
        rows.append(row.cells)
    if not rows or len(set(account.rows)) < len(questions):
        return None
    names = list(dict.fromkeys(name for row in rows for name in row))
    answer_column = form.label_column(names) if form else account.answer_column
    return Sheet(names, rows, answer_column or "", account.rows, {f.row: f.cause for f in account.left_out})


def _new_sheet(questions: QuestionSet) -> Sheet:
    rows, causes = list(map(_as_row, questions)), {}
    for earlier, fault in enumerate(questions.account.left_out):
        rows.insert(fault.position + earlier, {"id": fault.id})
        causes[fault.position + earlier] = fault.cause
    names = sorted({name: None for row in rows for name in row}, key=lambda name: name == "answer")
    return Sheet(names, rows, "answer", [index for index in range(len(rows)) if index not in causes], causes)


class _Notation:
    """Writes an answer as the source writes its keys."""

    def __init__(self, questions: Sequence[Question], keys: Sequence[Any]) -> None:
        labelled = [
            (str(key).strip(), question.label, question.answer)
            for key, question in zip(keys, questions, strict=True)
            if question.label is not None and key is not None
        ]
        # How the first labelled row writes its mark shows how to write any other.
        has_marks = any(key != text for key, _, text in labelled)
        self._example = labelled[0] if has_marks and plain_mark(labelled[0][0]) else None
        self._uses_marks = not labelled and all(question.marks for question in questions)

    def of(self, question: Question, answer: Answer) -> str:
        if self._example:
            key, label, _ = self._example
            return shift_mark(key, answer.prediction - label) or answer.choice
        return question.marks[answer.prediction] if self._uses_marks else answer.choice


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
