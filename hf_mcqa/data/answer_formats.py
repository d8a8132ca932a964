"""How a file's answers are written, decided over the whole file: "2" can mean three different choices."""

import re
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from hf_mcqa.data.cells import cell_text
from hf_mcqa.data.choices import RightChoices
from hf_mcqa.data.marks import mark_position, plain_mark, split_mark, split_marks
from hf_mcqa.data.names import named_mark
from hf_mcqa.data.question import Question
from hf_mcqa.data.store import NO_LABEL
from hf_mcqa.errors import DataError

# A reading is a rival of the best until it misfits this many times as many rows. It is followed a little longer.
_CLEAR_LEAD, _PATIENCE = 4, 10
_TYPO_SHARE = 0.1
_BETWEEN_ANSWERS = re.compile(r"\s*(?:[,;|/、，・&+と]|\band\b|\bor\b|\s)\s*")
_RUN_OF_MARKS = re.compile(r"(?=..)(?:A?B?C?D?E?F?G?H?|a?b?c?d?e?)")


def _by_carried_mark(answer: str, question: Question) -> int | None:
    mark = answer if answer in question.marks else named_mark(answer)
    return question.marks.index(mark) if mark in question.marks else None


def _by_text(answer: str, question: Question) -> int | None:
    """The answer and the choices may each have their marks, or not."""
    if answer in question.choices:
        return question.choices.index(answer)
    texts = split_marks(question.choices)[1]
    if answer in texts:
        return texts.index(answer)
    written, text = split_mark(answer)
    if text not in texts:
        return None
    index = _by_carried_mark(written, question) if question.marks else READINGS["letter"].read(written, question)
    return index if index is not None and texts[index] == text else None


def _by_position(numeric: bool, first: int) -> Callable[[str, Question], int | None]:
    @lru_cache(maxsize=256)
    def position(answer: str) -> int:
        mark = plain_mark(answer) if numeric else named_mark(answer)
        if mark is None or mark.isdecimal() != numeric or (first == 0 and "①" <= answer <= "⑳"):
            return -1
        return mark_position(mark) - first

    def read(answer: str, question: Question) -> int | None:
        index = position(answer)
        return index if 0 <= index < len(question.choices) else None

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


def first_number(description: str) -> int | None:
    """What the first choice is called, if the reading with this `description` is by numbers."""
    return {READINGS["zero_based"].description: 0, READINGS["one_based"].description: 1}.get(description)


class BadKey(NamedTuple):
    #: Which question's, from 0.
    question: int
    place: str
    cause: str


class Keys(NamedTuple):
    """What a file's answers came to."""

    labels: array
    description: str
    bad: list[BadKey]
    #: Why none of the labels can be trusted, if so.
    doubt: str
    #: Whether that is because most keys name no choice, which is a fault of the column and not of some rows.
    is_mostly_bad: bool


@dataclass
class _Attempt:
    """One reading, as far as the file has been read."""

    name: str
    read: Callable[[str, Question], int | None]
    labels: array = field(default_factory=lambda: array("h"))
    #: Keys that it cannot read, though another reading can.
    misfits: list[BadKey] = field(default_factory=list)


class AnswerReader:
    """Follows every reading that may still be the right one. One that is `preferred` wins wherever it fits."""

    def __init__(self, answer_format: str | None, preferred: str | None = None) -> None:
        self._preferred = preferred
        self._attempts = [
            _Attempt(name, READINGS[name].read) for name in ([answer_format] if answer_format else READINGS)
        ]
        self._bad: list[BadKey] = []
        #: Keys that name no choice in any reading; `_bad` has those with other faults.
        self._unknown: list[BadKey] = []
        #: How many keys are written out, and the first with its place.
        self._written = 0
        self._first = ("", "")
        self._of_positions = ""

    def add(self, key: Any, question: Question, place: str, is_required: bool = False) -> None:
        """Take a question's key, as its row has it."""
        label = question.label
        try:
            if isinstance(key, RightChoices):
                label = self._position(key, question)
            elif key is not None and (answer := _answer_text(key, question)):
                self._read(answer, question, place)
                return
            if is_required and label is None and not question.has_target:
                raise DataError("the question has no answer. If there is one, see --answer_column and --answers_file")
        except DataError as error:
            self._bad.append(BadKey(len(self._attempts[0].labels), place, str(error)))
        for attempt in self._attempts:
            attempt.labels.append(NO_LABEL if label is None else label)

    def settle(self, usual: str | None) -> Keys:
        """The best reading's labels. If the `usual` one fits, others are no rivals."""
        fewest = min(len(attempt.misfits) for attempt in self._attempts)
        best = {attempt.name: attempt for attempt in self._attempts if len(attempt.misfits) == fewest}
        rivals = [attempt for attempt in self._attempts if self._is_rival(attempt, fewest)]
        chosen = best.get(self._preferred or "") or best.get(usual or "")
        if chosen:
            rivals = []
        elif chosen := best.get("carried"):  # the choices' labels settle where counting starts, and no more
            rivals = [rival for rival in rivals if rival.read is _by_text]
        else:
            chosen = next(iter(best.values()))
        bad = sorted(self._bad + self._unknown + chosen.misfits)
        doubt = ""
        unknown = sorted(self._unknown + chosen.misfits)
        is_mostly_bad = 2 * len(unknown) > self._written > 1
        if is_mostly_bad:
            doubt = (
                f"{unknown[0].place}: {unknown[0].cause}. That is so for {len(unknown):,} of {self._written:,} answers"
            )
        elif rivals := [rival for rival in rivals if _disagree(rival.labels, chosen.labels)]:
            doubt = self._ambiguity([chosen, *rivals])
        description = READINGS[chosen.name].description if self._written else self._of_positions
        return Keys(chosen.labels, description, bad, doubt, is_mostly_bad)

    def _is_rival(self, attempt: _Attempt, fewest: int) -> bool:
        # Keys do not equal choices by chance, so a few typing errors do not rule the text out.
        typos = _TYPO_SHARE * self._written if attempt.read is _by_text else 0
        return len(attempt.misfits) <= max(_CLEAR_LEAD * fewest, typos)

    def _position(self, right: RightChoices, question: Question) -> int | None:
        self._of_positions = right.description
        if len(right) > 1:
            raise _several(", ".join(question.choices[i] for i in right if i < len(question.choices)))
        if right and not 0 <= right[0] < len(question.choices):
            raise DataError(f"the answer names none of the {len(question.choices)} choices")
        return right[0] if right else None

    def _read(self, answer: str, question: Question, place: str) -> None:
        labels: list[Any] = [attempt.read(answer, question) for attempt in self._attempts]
        self._written += 1
        if self._written == 1:
            self._first = answer, place
        if None not in labels:
            for index, attempt in enumerate(self._attempts):
                attempt.labels.append(labels[index])
            return
        self._note_misfits(labels, answer, question, place)
        for attempt, label in zip(self._attempts, labels, strict=True):
            attempt.labels.append(NO_LABEL if label is None else label)
        most = _PATIENCE + _CLEAR_LEAD * min(len(attempt.misfits) for attempt in self._attempts)
        self._attempts = [attempt for attempt in self._attempts if len(attempt.misfits) <= most]

    def _note_misfits(self, labels: list[int | None], answer: str, question: Question, place: str) -> None:
        cause = f"the answer {answer[:60]!r} names none of the {len(question.choices)} choices"
        if all(label is None for label in labels):
            parts = [part for part in _BETWEEN_ANSWERS.split(answer) if part]
            is_list = len(parts) > 1 and all(_names_a_choice(part, question) for part in parts)
            if is_list or _RUN_OF_MARKS.fullmatch(answer):
                raise _several(answer)
            cause += ". Correct it, or see --answer_column and --answer_format"
            self._unknown.append(BadKey(len(self._attempts[0].labels), place, cause))
            return
        for attempt, label in zip(self._attempts, labels, strict=True):
            if label is None:
                how = f"when read as {READINGS[attempt.name].description}, like the other rows"
                attempt.misfits.append(BadKey(len(attempt.labels), place, f"{cause} {how}"))

    def _ambiguity(self, attempts: list[_Attempt]) -> str:
        answer, place = self._first
        # The choices' own labels have no flag of their own, but another reading gives the same.
        same = [a for a in self._attempts if a.name != "carried" and a.labels == attempts[0].labels]
        names = dict.fromkeys(a.name for a in [*same[:1], *attempts] if a.name != "carried")
        readings = " or ".join(READINGS[attempt.name].description for attempt in attempts)
        flags = " or ".join(f"--answer_format {name}" for name in names)
        return f"{place}: answers such as {answer!r} could be {readings}, which disagree. Settle it with {flags}"


def _answer_text(key: Any, question: Question) -> str:
    answer = ", ".join(map(cell_text, key)) if isinstance(key, list) else cell_text(key)
    # Test sets on the Hub write -1 where they withhold the answer.
    return "" if answer == "-1" and answer not in question.choices else answer


def _names_a_choice(answer: str, question: Question) -> bool:
    return any(reading.read(answer, question) is not None for reading in READINGS.values())


def _several(answer: str) -> DataError:
    return DataError(f"the row has several answers ({answer[:60]!r}), and a question must have exactly one")


def _disagree(one: array, other: array) -> bool:
    return one != other and any(a != b and NO_LABEL not in (a, b) for a, b in zip(one, other, strict=True))
