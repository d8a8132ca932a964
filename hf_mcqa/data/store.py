"""A list of questions that stays on disk, so that a million of them cost a few numbers each."""

import hashlib
import json
import mmap
import pickle
import tempfile
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

from hf_mcqa.data.account import Account
from hf_mcqa.data.question import Question

NO_LABEL = -1
_encode_json = json.JSONEncoder(default=str, check_circular=False).encode


class QuestionSet(Sequence[Question]):
    """A read-only sequence of questions, which `load_questions` returns. Threads and processes may share it."""

    def __init__(self, questions: Iterable[Question]) -> None:
        #: Where each question's bytes start and end.
        self._starts, self._ends = array("q"), array("q")
        #: Each question's label, apart from the rest because answers can only be read once the whole file is seen.
        self.labels = array("h")
        #: Each question's `splits.Digests`, once they have been needed.
        self.digests: Any = None
        #: How the source was read.
        self.account = Account()
        # The pickles never leave this unnamed file, so none is ever loaded from outside.
        with tempfile.TemporaryFile() as file:
            end = 0
            for question in questions:
                self._starts.append(end)
                end += file.write(pickle.dumps(question.pack()))
                self._ends.append(end)
                self.labels.append(NO_LABEL if question.label is None else question.label)
            file.flush()
            self._bytes = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if self.labels else b""

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Question]:
        return map(self._load, self._starts, self._ends, self.labels)

    @overload
    def __getitem__(self, index: int) -> Question: ...
    @overload
    def __getitem__(self, index: slice) -> "QuestionSet": ...
    def __getitem__(self, index: int | slice) -> "Question | QuestionSet":
        if isinstance(index, slice):
            return self.select(range(len(self))[index])
        return self._load(self._starts[index], self._ends[index], self.labels[index])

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

    @property
    def sizes(self) -> Iterator[int]:
        """Each question's bytes in the store, which are more than its texts have in UTF-8 unless some repeat."""
        return map(int.__sub__, self._ends, self._starts)

    def select(self, indices: Sequence[int]) -> "QuestionSet":
        """These questions, in this order. They are not stored again."""
        selection = QuestionSet(())
        selection._bytes = self._bytes
        for name in ("_starts", "_ends", "labels"):
            getattr(selection, name).extend(map(getattr(self, name).__getitem__, indices))
        selection.digests = None if self.digests is None else self.digests[indices]
        return selection

    def _load(self, start: int, end: int, label: int) -> Question:
        return Question.unpack(pickle.loads(self._bytes[start:end]), None if label == NO_LABEL else label)


def fingerprint(rows: Iterable[Any]) -> str:
    """A digest that changes whenever the questions, or any other JSON-like values, do."""
    digest = hashlib.sha256()
    for row in rows:
        digest.update(_encode_json(row.to_dict() if isinstance(row, Question) else row).encode())
    return digest.hexdigest()[:16]
