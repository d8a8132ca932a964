"""Duplicates, overlap, and a held-out split that neither leaks through."""

import hashlib
import random
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from hf_mcqa.data.blanks import split_at_blanks
from hf_mcqa.data.question import Question
from hf_mcqa.data.store import QuestionSet
from hf_mcqa.errors import DataError

# A stem that stands more often than this is an instruction ("Which is correct?"), not a duplicate.
_STOCK_STEM_COUNT = 10


def _digest(*texts: str) -> int:
    """Equal for texts that differ only in case, width, spacing or sentence punctuation."""
    plain = re.sub(r"[\s,?!。、]|\.(?!\d)", "", unicodedata.normalize("NFKC", "\0".join(texts)).casefold())
    return int.from_bytes(hashlib.blake2b(plain.encode(), digest_size=8).digest())


def identity(question: Question) -> int:
    """Equal for the same question, whatever the order of its choices."""
    stem = "_".join(split_at_blanks(question.stem))
    return _digest(question.context, stem, str(question.blank), *sorted(question.choices, key=str.casefold))


def count_overlap(questions: Iterable[Question], others: Iterable[Question]) -> int:
    """How many of `questions` also stand in `others`."""
    known = set(map(identity, others))
    return sum(identity(question) in known for question in questions)


def hold_out(questions: QuestionSet, share: float, seed: int) -> tuple[QuestionSet, QuestionSet]:
    """Split into (training, validation), keeping questions with the same passage or the same stem together."""
    groups = [_digest(q.context or "_".join(split_at_blanks(q.stem))) for q in questions]
    sizes = Counter(groups)
    for index, group in enumerate(groups):
        if sizes[group] > min(_STOCK_STEM_COUNT, len(groups) - 1):
            question = questions[index]
            if not question.context and question.blank is None:
                groups[index] = identity(question)
    sizes = Counter(groups)
    if len(sizes) < 2:
        raise DataError("All training questions share one passage, so none can be held out. Name a --validation_file.")
    order = list(sizes)
    random.Random(seed).shuffle(order)
    order.remove(max(order, key=sizes.__getitem__))  # so that training is never left empty
    held, missing = set(), max(1, round(share * len(groups)))
    for group in order:
        if missing <= 0:
            break
        held.add(group)
        missing -= sizes[group]
    return (
        questions.select(index for index, group in enumerate(groups) if group not in held),
        questions.select(index for index, group in enumerate(groups) if group in held),
    )
