"""Questions from a path, a `datasets.Dataset`, a pandas DataFrame, or a list."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from hf_mcqa.data.answer_formats import AnswerReader
from hf_mcqa.data.classification import RecordForm
from hf_mcqa.data.columns import QuestionTable
from hf_mcqa.data.options import ReadOptions
from hf_mcqa.data.parsing import RowParser
from hf_mcqa.data.question import Question
from hf_mcqa.data.rows import read_rows
from hf_mcqa.data.store import NO_LABEL, QuestionSet
from hf_mcqa.errors import DataError

logger = logging.getLogger(__name__)

Source = str | os.PathLike[str] | Iterable[Question] | Iterable[Mapping[str, Any]]
Labels = Literal["optional", "required", "ignored"]

SAMPLE_TRAIN = Path(__file__).with_name("sample_train.jsonl")
SAMPLE_VALIDATION = Path(__file__).with_name("sample_validation.jsonl")


def load_questions(
    source: Source,
    options: ReadOptions | None = None,
    *,
    labels: Labels = "optional",
    form: RecordForm | None = None,
    **flags: Any,
) -> QuestionSet:
    """Read and check every question of `source`. `flags` are the fields of `ReadOptions`; with a `form`, the rows are
    records to classify.

    >>> load_questions([{"question": "2 + 2?", "A": "3", "B": "4", "answer": "B"}])[0].label
    1
    """
    if isinstance(source, QuestionSet) and (labels != "required" or source.labelled == len(source)):
        return source
    options = ReadOptions.pick(options).with_flags(**flags)
    return _read(source, options, labels, form, AnswerReader(options.answer_format or _declared_format(source)))


def load_files(
    paths: Sequence[str], options: ReadOptions, labels: Labels, form: RecordForm | None = None
) -> QuestionSet:
    """The questions of all `paths`, in order. Each of several has its own way of writing answers, so --answer_format
    only holds for those that it fits."""
    if len(paths) == 1:
        return load_questions(paths[0], options, labels=labels, form=form)
    parts: list[QuestionSet] = []
    for path in paths:
        answers = AnswerReader(None, preferred=options.answer_format)
        parts.append(_read(path, options, labels, form, answers, first_number=sum(map(len, parts))))
    return QuestionSet(chain(*parts))


def _read(
    source: Source,
    options: ReadOptions,
    labels: Labels,
    form: RecordForm | None,
    answers: AnswerReader,
    first_number: int = 0,
) -> QuestionSet:
    """Rows with no id are numbered from `first_number`."""
    parser = form or RowParser(options)
    given: dict[int, int] = {}

    def parse() -> Iterator[Question]:
        count = 0
        for number, (place, item) in enumerate(source_rows(source, options, form), first_number):
            try:
                if isinstance(item, Question):
                    parsed: Iterable = [(item if item.id else _with_id(item, str(number)), None)]
                    given[count] = NO_LABEL if item.label is None else item.label
                else:
                    parsed = parser.parse(item, str(number))
                for question, answer in parsed:
                    if form and answer in form.no_label:
                        if labels == "required":
                            continue
                        answer = None
                    if labels == "required" and answer is None and not question.has_target:
                        raise DataError("the question has no answer. If there is one, name it with --answer_column")
                    answers.add(None if labels == "ignored" else answer, question, place)
                    count += 1
                    yield question
            except DataError as error:
                raise DataError(f"{place}: {error}.") from None

    questions = QuestionSet(parse())
    questions.labels, questions.reading = answers.settle(form.answer_format if form else "carried")
    for index, label in given.items():
        questions.labels[index] = label
    if isinstance(source, str | os.PathLike):
        if not questions:
            raise DataError(f"{source} holds no questions.")
        reading = f"answers read as {questions.reading}" if questions.reading else "no answers read"
        logger.info("%s: %s questions, %s.", source, f"{len(questions):,}", reading)
    return questions


def _with_id(question: Question, id: str) -> Question:
    duplicate = Question.unpack(question.pack(), question.label)
    duplicate.id = id
    return duplicate


def source_rows(source: Source, options: ReadOptions, form: RecordForm | None) -> Iterator[tuple[str, Any]]:
    """Each row of `source`, with its place for messages."""
    if isinstance(source, str | os.PathLike):
        yield from read_rows(Path(source).expanduser(), options, form or QuestionTable(options))
        return
    if _is_data_frame(source):
        source = _frame_rows(source)
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise DataError("Expected a path, a DataFrame, one split of a data set, or a list of questions.")
    for index, item in enumerate(source):
        if not isinstance(item, Question | Mapping):
            raise DataError(f"Item {index}: expected a Question or a dict, and found {type(item).__name__}.")
        yield f"Item {index}", item


def _is_data_frame(source: object) -> bool:
    pandas = sys.modules.get("pandas")  # whoever has a DataFrame has imported it
    return pandas is not None and isinstance(source, pandas.DataFrame)


def _frame_rows(frame: Any) -> Iterator[dict[str, Any]]:
    """A DataFrame's rows, with a named index as a column, and None for a missing cell."""
    if any(frame.index.names):
        frame = frame.reset_index(drop=set(frame.index.names) <= set(frame.columns))
    if frame.columns.has_duplicates:
        raise DataError(f"The DataFrame has the column {frame.columns[frame.columns.duplicated()][0]!r} twice.")
    # One empty cell makes pandas store a column of whole numbers as 1.0, 2.0, ...
    cells = frame.convert_dtypes().astype(object).where(frame.notna(), None)
    names = list(map(str, frame.columns))
    for row in cells.itertuples(index=False, name=None):
        yield {name: _plain(cell) for name, cell in zip(names, row, strict=True)}


def _plain(cell: Any) -> Any:
    """A cell with NumPy's arrays, which Parquet's lists become, as lists."""
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    if isinstance(cell, dict):
        return {name: _plain(value) for name, value in cell.items()}
    return list(map(_plain, cell)) if isinstance(cell, list) else cell


def _declared_format(source: Source) -> str | None:
    """The answers' format, if the source declares it: a data set's ClassLabel column counts from 0."""
    features = getattr(source, "features", None)
    if not isinstance(features, Mapping):
        return None
    return "zero_based" if any(hasattr(features.get(name), "int2str") for name in ("label", "answer")) else None
