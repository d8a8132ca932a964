"""Answers as a file: JSON Lines, the user's own spreadsheet with more columns, or a leaderboard's id,letter."""

import heapq
import logging
import os
from collections.abc import Iterable, Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any

from hf_mcqa.data import Question, QuestionSet
from hf_mcqa.data.marks import shift_mark
from hf_mcqa.data.writing import TABLE_SUFFIXES, check_output, write_json_lines, write_table
from hf_mcqa.errors import SettingsError
from hf_mcqa.inference.sheets import Notation, Sheet
from hf_mcqa.runs.answers import Abstention, Answer, Reply, Unanswered

logger = logging.getLogger(__name__)

_ADDED = ("predicted", "probability", "result", "key probability", "runner-up")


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


def with_unanswered(answers: Iterable[Answer | Abstention], questions: QuestionSet) -> Iterator[Reply]:
    """The answers, and in its place among them each row that had to be left out."""
    unanswered = ((fault.position, Unanswered(fault.id, fault.cause)) for fault in questions.account.left_out)
    numbered: Iterable[tuple[int, Reply]] = heapq.merge(unanswered, enumerate(answers), key=itemgetter(0))
    return (answer for _, answer in numbered)


def write_plain_answers(path: Path, output_format: str, answers: Iterable[Reply], with_scores: bool = False) -> None:
    if output_format == "leaderboard":
        write_table(path, ([answer.id, _letter(answer.prediction)] for answer in answers), for_excel=False)
    else:
        write_json_lines(path, (answer.to_dict(with_scores) for answer in answers))
    logger.info("Wrote the answers to %s.", path)


def _letter(prediction: int | None) -> str | int:
    return "" if prediction is None else shift_mark("A", prediction) or prediction


def write_answer_sheet(
    path: Path,
    questions: QuestionSet,
    sheet: Sheet,
    answers: Iterable[Answer],
    min_probability: float = 0.0,
    with_scores: bool = False,
) -> None:
    """The rows of `sheet`, each with the answer in the sheet's own notation, and how that stands to its key."""
    notation = Notation(questions, sheet)
    most_choices = max(len(question.choices) for question in questions) if with_scores else 0

    def cells(question: Question, answer: Answer) -> list[Any]:
        best, second = answer.ranking[:2]
        is_sure = answer.probabilities[best] >= min_probability
        result = {best: "same as the key", None: ""}.get(question.label, "differs from the key")
        scores = [round(score, 4) for score in answer.scores[:most_choices]]
        return [
            notation.of(question, best) if is_sure else None,
            round(answer.probabilities[best], 4),
            result if is_sure else "too unsure to answer",
            None if question.label is None else round(answer.probabilities[question.label], 4),
            notation.of(question, second) if is_sure else None,
            *scores,
            *[None] * (most_choices - len(scores)),
        ]

    names = [*_ADDED, *(f"score {number}" for number in range(1, most_choices + 1))]
    added = (cells(question, answer) for question, answer in zip(questions, answers, strict=True))
    sheet.write(path, names, added, cause_under="result")
