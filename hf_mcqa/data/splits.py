"""Duplicates, overlap, and a held-out split that neither leaks through."""

import hashlib
import logging
import random
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import batched

import numpy as np

from hf_mcqa.data.blanks import UNNUMBERED_KINDS, split_at_blanks
from hf_mcqa.data.question import Question
from hf_mcqa.data.store import QuestionSet
from hf_mcqa.errors import DataError, SettingsError

logger = logging.getLogger(__name__)

# A stem that stands more often than this is an instruction ("Which is correct?"), not a duplicate.
_STOCK_STEM_COUNT = 10
_FULL_STOP = re.compile(r"\.(?!\d)")
# Neither is white space, nor changed by normalising.
_BETWEEN_PARTS, _BETWEEN_QUESTIONS = "\0", "\1"
#: `question` is equal for the same question, whatever the order of its choices; `topic` for the same passage, or with
#: none the same stem; `stands_alone` says that the question shares no passage.
Digests = np.dtype([("question", np.int64), ("topic", np.int64), ("stands_alone", bool)])


def digests(questions: Iterable[Question] | None) -> np.ndarray:
    """A number for each question, equal for those that differ only in case, width, spacing, sentence punctuation or
    the order of their choices. Models store these, so they must not change."""
    return _digests(questions or ())["question"]


def repeated(questions: Sequence[Question]) -> list[list[int]]:
    """The indices of each group of questions that are the same."""
    groups = defaultdict(list)
    for index, digest in enumerate(digests(questions).tolist()):
        groups[digest].append(index)
    return [group for group in groups.values() if len(group) > 1]


def have_conflicting_keys(same: Iterable[Question]) -> bool:
    return len({_plain(question.answer) for question in same if question.answer is not None}) > 1


def count_overlap(questions: Iterable[Question], others: Iterable[Question]) -> int:
    """How many of `questions` also stand in `others`."""
    return int(np.isin(digests(questions), digests(others)).sum())


def report_overlap(held_out: np.ndarray, training: np.ndarray, name: str) -> None:
    """Warn if any of the `held_out` digests are among the `training` ones."""
    if count := np.isin(held_out, training).sum():
        logger.warning("%d of %d %s questions are also in the training data.", count, len(held_out), name)


def without_held_out(
    pool: QuestionSet, held_out: Iterable[Iterable[Question] | None], training: Iterable[Question] | None = None
) -> QuestionSet:
    """The unlabelled `pool` without the questions that will be scored, which must not be learned from even without
    their labels. Those that are in `training` anyway stay."""
    scored = np.concatenate([digests(questions) for questions in (None, *held_out)])
    if not (pool and len(scored)):
        return pool
    is_usable = ~np.isin(digests(pool), np.setdiff1d(scored, digests(training)))
    if not is_usable.any():
        raise SettingsError(
            "Every unlabelled question is a validation or test question. Name another --unlabeled_file."
        )
    if not is_usable.all():
        logger.info("Leaving out %s unlabelled questions that are held out for scoring.", f"{(~is_usable).sum():,}")
    return pool.select(np.flatnonzero(is_usable).tolist())


def hold_out(
    questions: QuestionSet, share: float, seed: int, trained_on: Sequence[int] | np.ndarray = ()
) -> tuple[QuestionSet, QuestionSet]:
    """Split into (training, validation), keeping questions with the same passage or the same stem together.

    Those whose digest is in `trained_on` are held out only if there are no others.
    """
    table = _digests(questions)
    _, topics, topic_sizes = np.unique(table["topic"], return_inverse=True, return_counts=True)
    has_stock_stem = table["stands_alone"] & (topic_sizes[topics] > min(_STOCK_STEM_COUNT, len(table) - 1))
    groups = np.where(has_stock_stem, table["question"], table["topic"])
    sizes = Counter(groups.tolist())
    if len(sizes) < 2:
        raise DataError("All training questions share one passage, so none can be held out. Name a --validation_file.")
    order = list(sizes)
    random.Random(seed).shuffle(order)
    order.remove(max(order, key=sizes.__getitem__))  # so that training is never left empty
    if len(trained_on):
        known = set(groups[np.isin(table["question"], trained_on)].tolist())
        order = [group for group in order if group not in known] or order
    held, missing = [], max(1, round(share * len(groups)))
    for group in order:
        if missing <= 0:
            break
        held.append(group)
        missing -= sizes[group]
    is_held = np.isin(groups, held)
    return questions.select(np.flatnonzero(~is_held).tolist()), questions.select(np.flatnonzero(is_held).tolist())


def _digests(questions: Iterable[Question]) -> np.ndarray:
    """Each question's `Digests`. A `QuestionSet` keeps them."""
    if isinstance(questions, QuestionSet) and questions.digests is not None:
        return questions.digests
    table = np.fromiter((row for chunk in batched(questions, 1_024) for row in _digest_chunk(chunk)), Digests)
    if isinstance(questions, QuestionSet):
        questions.digests = table
    return table


def _digest_chunk(questions: Sequence[Question]) -> Iterable[tuple[int, int, bool]]:
    """Each question's `Digests`. All their texts are made plain as one, which is several times quicker."""
    plain = _plain(_BETWEEN_QUESTIONS.join(map(_as_one_text, questions)))
    for question, text in zip(questions, plain.encode().split(_BETWEEN_QUESTIONS.encode()), strict=True):
        context, stem, _ = text.split(_BETWEEN_PARTS.encode(), 2)
        whole = int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), signed=True)
        yield whole, hash(context if question.context else stem), not question.context and question.blank is None


def _plain(text: str) -> str:
    plain = "".join(_FULL_STOP.sub("", unicodedata.normalize("NFKC", text).casefold()).split())
    for mark in ",?!。、":
        plain = plain.replace(mark, "")
    return plain


def _as_one_text(question: Question) -> str:
    stem = "_".join(split_at_blanks(question.stem, UNNUMBERED_KINDS))
    parts = question.context, stem, str(question.blank), *sorted(question.choices, key=str.casefold)
    return _BETWEEN_PARTS.join(parts).replace(_BETWEEN_QUESTIONS, "")
