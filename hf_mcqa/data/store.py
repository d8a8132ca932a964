"""A list of questions that stays on disk, so that a million of them cost a few numbers each."""

import hashlib
import json
import mmap
import pickle
import tempfile
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from itertools import islice
from operator import attrgetter
from typing import Any, TypeVar, overload

from hf_mcqa.data.question import Question

T = TypeVar("T")
NO_LABEL = -1
_field_values = attrgetter(*(f.name for f in fields(Question)))


class QuestionSet(Sequence[Question]):
    """A read-only sequence of questions, which `load_questions` returns. Threads and processes may share it."""

    def __init__(self, questions: Iterable[Question]) -> None:
        self._offsets = array("q", [0])
        #: One a question, apart from the rest because answers can only be read once the whole file is seen.
        self.labels = array("h")
        #: How the source's answers were read, in words.
        self.reading = ""
        # The pickles never leave this unnamed file, so none is ever loaded from outside.
        with tempfile.TemporaryFile() as file:
            for question in questions:
                self._offsets.append(self._offsets[-1] + file.write(pickle.dumps(_field_values(question))))
                self.labels.append(NO_LABEL if question.label is None else question.label)
            file.flush()
            self._bytes = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if self.labels else b""

    def __len__(self) -> int:
        return len(self.labels)

    @overload
    def __getitem__(self, index: int) -> Question: ...
    @overload
    def __getitem__(self, index: slice) -> "QuestionSet": ...
    def __getitem__(self, index: int | slice) -> "Question | QuestionSet":
        if isinstance(index, slice):
            return self.select(range(len(self))[index])
        index = range(len(self))[index]
        question = Question(*pickle.loads(self._bytes[self._offsets[index] : self._offsets[index + 1]]))
        question.label = None if self.labels[index] == NO_LABEL else self.labels[index]
        return question

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence) or len(self) != len(other):
            return False
        return all(ours == theirs for ours, theirs in zip(self, other, strict=True))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_bytes": self._bytes[:]}

    def __repr__(self) -> str:
        return f"<{len(self):,} questions, {self.labelled:,} labelled>"

    @property
    def labelled(self) -> int:
        return len(self) - self.labels.count(NO_LABEL)

    def select(self, indices: Iterable[int]) -> "QuestionSet":
        return QuestionSet(self[index] for index in indices)


def fingerprint(rows: Iterable[Any]) -> str:
    """A digest that changes whenever the questions, or any other JSON-like values, do."""
    digest = hashlib.sha256()
    for row in rows:
        digest.update(json.dumps(row.to_dict() if isinstance(row, Question) else row, default=str).encode())
    return digest.hexdigest()[:16]


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk
