"""Answers as a file: JSON Lines, the user's own spreadsheet with three more columns, or a leaderboard's id,letter."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hf_mcqa.data import Question, ReadOptions, Source
from hf_mcqa.data.classification import RecordForm
from hf_mcqa.data.columns import find_columns
from hf_mcqa.data.loading import source_rows
from hf_mcqa.data.marks import shift_mark
from hf_mcqa.data.writing import TABLE_SUFFIXES, check_output, write_json_lines, write_table
from hf_mcqa.errors import SettingsError
from hf_mcqa.runs.answers import Answer

_ADDED = ("predicted", "probability", "result")


def check_answers_file(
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


def write_plain_answers(path: Path, output_format: str, answers: Iterable[Answer], with_scores: bool = False) -> None:
    if output_format == "leaderboard":
        write_table(path, ([a.id, shift_mark("A", a.prediction) or a.prediction] for a in answers), for_excel=False)
    else:
        write_json_lines(path, (answer.to_dict(with_scores) for answer in answers))


def answer_sheet(
    questions: Sequence[Question],
    answers: Iterable[Answer],
    source: Source,
    options: ReadOptions,
    form: RecordForm | None,
    with_scores: bool = False,
) -> Iterator[list[Any]]:
    """The rows of `source`, each with the answer in the source's own notation, its probability, and right or wrong."""
    rows = [row for _, row in source_rows(source, options, form)]
    is_flat = len(rows) == len(questions) and not any(isinstance(row, Question) for row in rows)
    names = list(dict.fromkeys(name for row in rows for name in row)) if is_flat else []
    if is_flat and not any(isinstance(cell, dict | list) for row in rows for cell in row.values()):
        answer_column = form.label_column(names) if form else find_columns(tuple(rows[0]), options).answer
    else:  # nested JSON has no columns to keep
        rows, answer_column = [_as_row(question) for question in questions], "answer"
        names = sorted({name: None for row in rows for name in row}, key=lambda name: name == "answer")
    # How the first labelled row writes its answer shows how to write any other.
    labelled = (
        (str(row.get(answer_column)).strip(), q) for row, q in zip(rows, questions, strict=True) if q.label is not None
    )
    example = next(labelled, None)
    as_text = example is not None and all(text == q.answer for text, q in [example, *labelled])
    most_choices = max(len(question.choices) for question in questions) if with_scores else 0
    wanted = [*_ADDED, *(f"score {number}" for number in range(1, most_choices + 1))]
    added = [name if name not in names else f"{name} {len(names) + step}" for step, name in enumerate(wanted, 1)]
    yield [*names, *added]
    for row, question, answer in zip(rows, questions, answers, strict=True):
        result = "" if question.label is None else "right" if answer.prediction == question.label else "wrong"
        notation = answer.choice if as_text else _notation(question, answer, example)
        scores: list[float | None] = [round(score, 4) for score in answer.scores[:most_choices]]
        scores += [None] * (most_choices - len(scores))
        yield [*(row.get(name) for name in names), notation, round(max(answer.probabilities), 4), result, *scores]


def _notation(question: Question, answer: Answer, example: tuple[str, Question] | None) -> str:
    if example and example[1].label is not None and (len(example[0]) <= 5):
        return shift_mark(example[0], answer.prediction - example[1].label) or answer.choice
    return question.marks[answer.prediction] if question.marks else answer.choice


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
