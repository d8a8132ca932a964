"""A source's rows as checked questions, with an account of what became of each."""

import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

from hf_mcqa.data.account import Account, Fault, refusal
from hf_mcqa.data.answer_files import AnswersFile
from hf_mcqa.data.answer_formats import AnswerReader, Keys
from hf_mcqa.data.cells import Row
from hf_mcqa.data.classification import RecordForm
from hf_mcqa.data.column_report import describe_unused, describe_used
from hf_mcqa.data.options import ReadOptions
from hf_mcqa.data.parsing import Parsed, RowParser, Unusable
from hf_mcqa.data.question import Question
from hf_mcqa.data.sources import Source, declared_format, source_rows
from hf_mcqa.data.store import NO_LABEL, QuestionSet
from hf_mcqa.errors import DataError

#: With "wanted", a bad key costs its question the label, and no more.
Labels = Literal["optional", "required", "wanted", "ignored"]

SAMPLE_TRAIN = Path(__file__).with_name("sample_train.jsonl")
SAMPLE_VALIDATION = Path(__file__).with_name("sample_validation.jsonl")
#: So many first rows show what each column holds.
_SAMPLED_ROWS = 1_000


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
    questions = read_quietly(source, ReadOptions.pick(options).with_flags(**flags), labels, form)
    questions.account.log(_name(source), len(questions))
    return questions


def read_quietly(source: Source, options: ReadOptions, labels: Labels, form: RecordForm | None = None) -> QuestionSet:
    """For a caller that shows the questions' `account` itself."""
    answers = AnswerReader(options.answer_format or declared_format(source))
    return _Reader(source, options, labels, form, answers).read()


def load_files(
    paths: Sequence[str], options: ReadOptions, labels: Labels, form: RecordForm | None = None
) -> QuestionSet:
    """The questions of all `paths`, in order. Each of several has its own way of writing answers, so --answer_format
    only holds for those that it fits."""
    if len(paths) == 1:
        return load_questions(paths[0], options, labels=labels, form=form)
    parts: list[QuestionSet] = []
    for path, own_options in zip(paths, options.for_each_file(), strict=False):
        answers = AnswerReader(None, preferred=options.answer_format)
        reader = _Reader(path, own_options, labels, form, answers)
        parts.append(reader.read(first_number=sum(map(len, parts))))
        parts[-1].account.log(str(path), len(parts[-1]))
    whole = QuestionSet(chain(*parts))
    whole.account.reading = parts[0].account.reading if parts else ""
    return whole


class _Reader:
    def __init__(
        self, source: Source, options: ReadOptions, labels: Labels, form: RecordForm | None, answers: AnswerReader
    ) -> None:
        self.source, self.options, self.labels, self.form, self.answers = source, options, labels, form, answers
        rows = source_rows(source, options, form)
        first = list(islice(rows, _SAMPLED_ROWS))
        self.rows = chain(first, rows)
        sample = [row for row in first if isinstance(row, Row) and not row.fault]
        self.parser = RowParser(options, [row.cells for row in sample], isinstance(source, str | os.PathLike))
        if sample and not form:
            self._require_columns(sample)
        path = None if labels == "ignored" or isinstance(source, QuestionSet) else options.answers_for(source)
        self.answers_file = AnswersFile(path, options) if path else None
        self.account = Account(answers_file=path)

    def read(self, first_number: int = 0) -> QuestionSet:
        """Rows with no id are numbered from `first_number`."""
        questions = QuestionSet(self._questions(first_number))
        if self.answers_file:
            self.answers_file.check_count()
        questions = self.parser.cleaner.cleaned(questions)
        questions = self._labelled(questions, self.answers.settle(self.form.answer_format if self.form else None))
        if isinstance(self.source, str | os.PathLike) and not questions:
            raise DataError(f"{self.source} holds no questions.")
        questions.account = self.account
        self.account.answer_column = next((plan.columns.answer for plan in self.parser.plans.values()), None)
        if _name(self.source):
            self._describe_columns()
        return questions

    def _require_columns(self, sample: list[Row]) -> None:
        """Stop at once if no row has a question's columns: that is a fault of the file, or of a flag."""
        errors = []
        for row in {tuple(row.cells): row for row in reversed(sample)}.values():
            try:
                self.parser.plan(row.cells)
                return
            except DataError as error:
                errors.append((sample.index(row), f"{row.place}: {error}."))
        raise DataError(min(errors)[1])

    def _questions(self, first_number: int) -> Iterator[Question]:
        account, is_required = self.account, self.labels == "required"
        no_label = self.form.no_label if self.form else ()
        for index, row in enumerate(self.rows):
            place = row.place if isinstance(row, Row) else f"Item {index}"
            for question, key in self._parsed(row, str(first_number + index)):
                if self.answers_file:
                    key = self.answers_file.key(question.id, is_usable=isinstance(question, Question))
                if isinstance(question, Unusable):
                    account.left_out.append(Fault(index, len(account.rows), question.id, place, question.cause))
                    continue
                if no_label and key in no_label:
                    if is_required:
                        continue
                    key = None
                self.answers.add(None if self.labels == "ignored" else key, question, place, is_required)
                account.rows.append(index)
                yield question

    def _parsed(self, row: Row | Question, default_id: str) -> Iterable[Parsed]:
        if isinstance(row, Question):
            return [(row if row.id else _with_id(row, default_id), None)]
        if row.fault:
            return [(Unusable(default_id, row.fault), None)]
        try:
            return list((self.form or self.parser).parse(row.cells, default_id))
        except DataError as error:
            return [(Unusable(default_id, str(error)), None)]

    def _labelled(self, questions: QuestionSet, keys: Keys) -> QuestionSet:
        """`questions` with their labels, and without those whose keys are bad, unless that is to stop the reading."""
        account, total = self.account, len(questions) + len(self.account.left_out)
        bad = [Fault(account.rows[i], i, questions[i].id, place, cause) for i, place, cause in keys.bad]
        questions.labels, account.reading = keys.labels, keys.description
        if self.labels == "wanted":
            account.bad_keys, account.doubt, bad = bad, keys.doubt, []
            if keys.doubt:
                questions.labels, account.reading = array("h", [NO_LABEL]) * len(questions), ""
        elif keys.doubt and (self.options.skip_invalid_rows or not bad or keys.is_mostly_bad):
            raise DataError(f"{keys.doubt}.")
        account.left_out = sorted(account.left_out + bad)
        if account.left_out and (not self.options.skip_invalid_rows or len(account.left_out) == total):
            raise DataError(refusal(account.left_out, total))
        if not bad:
            return questions
        kept = sorted(set(range(len(questions))) - {fault.position for fault in bad})
        account.rows = array("q", map(account.rows.__getitem__, kept))
        return questions.select(kept)

    def _describe_columns(self) -> None:
        account, plans = self.account, list(self.parser.plans.values())
        account.columns = list(dict.fromkeys(describe_used(plan.columns) for plan in plans))
        needs_no_key = bool(account.reading or account.doubt) or self.labels == "ignored"
        unused = (line for plan in plans for line in describe_unused(plan.columns, plan.sample, needs_no_key))
        account.unused = list(dict.fromkeys(unused))


def _name(source: Source) -> str | None:
    """What to call a source. A list has no name: it is usually one of many calls, whose author sees its fields."""
    if isinstance(source, str | os.PathLike):
        return str(source)
    return None if isinstance(source, list | tuple | QuestionSet) else "The data"


def _with_id(question: Question, id: str) -> Question:
    duplicate = Question.unpack(question.pack(), question.label)
    duplicate.id = id
    return duplicate
