"""How a file's answers are written, decided over the whole file: "2" can mean three different choices."""

import re
from array import array
from collections.abc import Callable
from typing import NamedTuple

from hf_mcqa.data.marks import mark_position, plain_mark
from hf_mcqa.data.question import Question
from hf_mcqa.data.store import NO_LABEL
from hf_mcqa.errors import DataError


def _by_carried_mark(answer: str, question: Question) -> int | None:
    mark = answer if answer in question.marks else plain_mark(answer)
    return question.marks.index(mark) if mark in question.marks else None


def _by_text(answer: str, question: Question) -> int | None:
    if answer in question.choices:
        return question.choices.index(answer)
    for index, mark in enumerate(question.marks):  # "B. dog", where the choice was written so too
        choice = question.choices[index]
        if answer.endswith(choice) and plain_mark(answer.removesuffix(choice).strip()) == mark:
            return index
    return None


def _by_position(numeric: bool, first: int) -> Callable[[str, Question], int | None]:
    def read(answer: str, question: Question) -> int | None:
        mark = plain_mark(answer)
        if mark is None or mark.isdecimal() != numeric or (first == 0 and "①" <= answer <= "⑳"):
            return None
        position = mark_position(mark) - first
        return position if 0 <= position < len(question.choices) else None

    return read


class Reading(NamedTuple):
    description: str
    read: Callable[[str, Question], int | None]


READINGS = {
    "carried": Reading("the choices' own labels", _by_carried_mark),
    "letter": Reading("letters", _by_position(numeric=False, first=0)),
    "text": Reading("the choice's text", _by_text),
    "zero_based": Reading("numbers from 0", _by_position(numeric=True, first=0)),
    "one_based": Reading("numbers from 1", _by_position(numeric=True, first=1)),
}


class AnswerReader:
    """Follows every reading that still fits, row by row. One that is `preferred` wins wherever it fits."""

    def __init__(self, answer_format: str | None, preferred: str | None = None) -> None:
        self._preferred = preferred
        self.labels = {name: array("h") for name in ([answer_format] if answer_format else READINGS)}
        self.first_answers: dict[str, str] = {}

    def add(self, answer: str | None, question: Question, place: str) -> None:
        if answer is None:
            for labels in self.labels.values():
                labels.append(NO_LABEL)
            return
        fitted = list(self.labels)
        for name in fitted:
            label = READINGS[name].read(answer, question)
            if label is None:
                del self.labels[name]
            else:
                self.labels[name].append(label)
        if not self.labels:
            raise DataError(self._misfit(answer, question, fitted))
        if len(self.first_answers) < 5:
            self.first_answers.setdefault(answer, place)

    def settle(self, usual: str) -> tuple[array, str]:
        """Each row's label, and the reading's description. If the `usual` one fits, others are no rivals."""
        preferred = self._preferred if self._preferred in self.labels else usual
        name = preferred if preferred in self.labels else next(iter(self.labels))
        labels = self.labels[name]
        rivals = [other for other in self.labels if self.labels[other] != labels]
        if rivals and name != preferred:
            answer, place = next(iter(self.first_answers.items()))
            raise DataError(
                f"{place}: answers such as {answer!r} could be "
                f"{' or '.join(READINGS[n].description for n in (name, *rivals))}; each fits every row. "
                f"Settle it with {' or '.join(f'--answer_format {n}' for n in (name, *rivals))}."
            )
        return labels, READINGS[name].description if self.first_answers else ""

    def _misfit(self, answer: str, question: Question, fitted: list[str]) -> str:
        parts = re.split(r"\s*(?:[,;|、，・&+]|\band\b|\bor\b|\s)\s*", answer)
        if (len(parts) > 1 and all(plain_mark(p) or p in question.choices for p in parts if p)) or re.fullmatch(
            "[A-H]{2,}", answer
        ):
            return f"the row has several answers ({answer!r}), and a question must have exactly one"
        message = f"the answer {answer!r} names none of the {len(question.choices)} choices"
        if len(fitted) < len(READINGS):
            message += f" when read as {' or '.join(READINGS[name].description for name in fitted)}"
            message += ", like the rows before it" if self.first_answers else ""
        return message + ". Correct it, or see --answer_column and --answer_format"
