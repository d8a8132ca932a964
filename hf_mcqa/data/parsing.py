"""One row as the questions it holds."""

import datetime
import json
from collections.abc import Iterator, Mapping
from typing import Any

from hf_mcqa.data.blanks import split_at_blanks
from hf_mcqa.data.columns import Columns, find_columns
from hf_mcqa.data.marks import plain_mark, split_marks
from hf_mcqa.data.options import ReadOptions
from hf_mcqa.data.question import Question
from hf_mcqa.errors import DataError

#: A question without its label, and its answer as the row writes it.
Parsed = tuple[Question, str | None]


def cell_text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip().replace("\N{NO-BREAK SPACE}", " ")
    if value is None or value != value:  # pandas writes NaN for an empty cell
        return ""
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        raise DataError(f"a cell is stored as a date or time ({value}), not as it was typed. Format it as text")
    if isinstance(value, list | tuple | Mapping | bytes):
        raise DataError(f"expected text, and found {str(value)[:60]}")
    return str(value)


class RowParser:
    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self._columns: dict[tuple[str, ...], Columns] = {}

    def parse(self, cells: Mapping[str, Any], default_id: str) -> Iterator[Parsed]:
        """
        Most rows hold one question. A passage with a list of choices for each of its questions (RACE) or each of its
        blanks (CLOTH) holds several.
        """
        cells = _flatten(cells)
        names = tuple(cells)
        columns = self._columns.get(names) or self._columns.setdefault(names, find_columns(names, self.options))
        stem, answer = cells.get(columns.stem or ""), cells.get(columns.answer or "")
        context = cell_text(cells.get(columns.context or ""))
        row_id = cell_text(cells.get(columns.id or "")) or default_id
        others = {name: cells[name] for name in columns.others}
        choices = [cells[name] for name in columns.choices]
        if len(choices) == 1:
            choices = _as_collection(choices[0])
        if columns.distractors:
            # Sorted, so that the right choice's position gives nothing away.
            choices = sorted(filter(None, map(cell_text, [answer, *choices])))
        if not (isinstance(choices, list) and choices and isinstance(choices[0], list)):
            if columns.stem is None:
                stem, context = context, ""
            yield _question(row_id, context, stem, choices, columns.marks, answer, others)
            return
        answers = [None] * len(choices) if answer is None else answer
        is_cloze = not isinstance(stem, list)
        if is_cloze:
            passage, context = (context, "") if columns.stem is None else (cell_text(stem), context)
            stem = [passage] * (len(split_at_blanks(passage)) - 1)
        assert isinstance(stem, list)
        if not isinstance(answers, list) or not len(stem) == len(choices) == len(answers):
            kind = "blanks" if is_cloze else "questions"
            raise DataError(f"its {len(stem)} {kind} need as many lists of choices and as many answers")
        for index, parts in enumerate(zip(stem, choices, answers, strict=True)):
            columns_here = others | ({"blank": index} if is_cloze else {})
            yield _question(f"{row_id}-{index}", context, parts[0], parts[1], (), parts[2], columns_here)


def _flatten(cells: Mapping[str, Any]) -> Mapping[str, Any]:
    """Lift the fields of a nested question, as in CommonsenseQA and ARC, into the row."""
    for name, value in cells.items():
        if isinstance(value, dict) and str(name).strip().lower() == "question":
            return {key: cell for key, cell in cells.items() if key != name} | value
    return cells


def _as_collection(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):  # a list in a spreadsheet's cell
        try:
            return json.loads(value, parse_float=str)
        except (ValueError, RecursionError):
            raise DataError(f"the choices are not a JSON list with double quotes: {value[:60]}") from None
    if hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, list | tuple | dict):
        raise DataError(f"the choices must be a list, or stand in one column each, and are: {str(value)[:60]!r}")
    return list(value) if isinstance(value, tuple) else value


def _marks_and_texts(choices: Any) -> tuple[list[Any], list[Any]]:
    if isinstance(choices, dict):
        if "text" not in choices:
            return list(choices), list(choices.values())
        return _as_collection(choices.get("label", [])), _as_collection(choices["text"])
    choices = _as_collection(choices)
    if choices and all(isinstance(choice, dict) and "text" in choice for choice in choices):
        return [choice["label"] for choice in choices if "label" in choice], [choice["text"] for choice in choices]
    return [], choices


def _question(
    id: str, context: str, stem: Any, choices: Any, column_marks: tuple[str, ...], answer: Any, others: dict[str, Any]
) -> Parsed:
    carried, texts = _marks_and_texts(choices)
    if carried and len(carried) != len(texts):
        raise DataError(f"its {len(texts)} choices have {len(carried)} labels")
    texts = [cell_text(text) for text in texts]
    while texts and not texts[-1]:
        texts.pop()
    written_marks, unmarked = split_marks(texts)
    marks = [plain_mark(mark) or mark for mark in map(cell_text, carried)] or written_marks or column_marks
    if isinstance(answer, list):
        answer = ", ".join(map(cell_text, answer))
    answer = cell_text(answer)
    question = Question(
        cell_text(stem),
        unmarked,
        context=context,
        id=id,
        marks=tuple(marks[: len(texts)]),
        evidence=others.pop("evidence") if _is_evidence(others.get("evidence")) else (),
        blank=int(others.pop("blank")) if str(others.get("blank")).isdecimal() else None,
        columns=others,
    )
    # Test sets on the Hub write -1 where they withhold the answer.
    return question, None if not answer or (answer == "-1" and answer not in texts) else answer


def _is_evidence(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(sentences, list) and all(isinstance(sentence, str) for sentence in sentences) for sentences in value
    )
