"""Duplicates, overlap, and a held-out split that neither leaks through."""

import hashlib
import logging
import random
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from hf_mcqa.data.blanks import split_at_blanks
from hf_mcqa.data.question import Question
from hf_mcqa.data.store import QuestionSet
from hf_mcqa.errors import DataError, SettingsError

logger = logging.getLogger(__name__)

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


def digests(questions: Iterable[Question]) -> np.ndarray:
    """Each question's `identity`."""
    return np.fromiter(map(identity, questions), dtype=np.uint64)


def count_overlap(questions: Iterable[Question], others: Iterable[Question]) -> int:
    """How many of `questions` also stand in `others`."""
    return int(np.isin(digests(questions), digests(others)).sum())


def without_held_out(
    pool: QuestionSet, held_out: Iterable[Iterable[Question] | None], training: Iterable[Question] = ()
) -> QuestionSet:
    """The unlabelled `pool` without the questions that will be scored, which must not be learned from even without
    their labels. Those that are in `training` anyway stay."""
    scored = digests(question for questions in held_out for question in questions or ())
    if not (pool and len(scored)):
        return pool
    is_usable = ~np.isin(digests(pool), np.setdiff1d(scored, digests(training)))
    if is_usable.all():
        return pool
    if not is_usable.any():
        raise SettingsError(
            "Every unlabelled question is a validation or test question. Name another --unlabeled_file."
        )
    logger.info("Leaving out %s unlabelled questions that are held out for scoring.", f"{(~is_usable).sum():,}")
    return pool.select(np.flatnonzero(is_usable).tolist())


def hold_out(
    questions: QuestionSet, share: float, seed: int, trained_on: Sequence[int] | np.ndarray = ()
) -> tuple[QuestionSet, QuestionSet]:
    """Split into (training, validation), keeping questions with the same passage or the same stem together.

    Those whose `identity` is in `trained_on` are held out only if there are no others.
    """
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
    if len(trained_on):
        known = {groups[index] for index in np.flatnonzero(np.isin(digests(questions), trained_on))}
        order = [group for group in order if group not in known] or order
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
