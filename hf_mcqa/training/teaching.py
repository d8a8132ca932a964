"""Learning from other models: their answers become soft labels, beside the gold ones."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from hf_mcqa.data import Question, QuestionSet
from hf_mcqa.data.rows import json_values
from hf_mcqa.data.splits import digests
from hf_mcqa.errors import DataError, ModelError
from hf_mcqa.inference.options import PredictOptions
from hf_mcqa.inference.predictor import Predictor
from hf_mcqa.runs.answers import question_key, softmax
from hf_mcqa.runs.model_folder import find_saved_settings
from hf_mcqa.training.options import TrainOptions

logger = logging.getLogger(__name__)

#: A teacher's probabilities for one question; None if it has no answer to it.
Opinion = Sequence[float] | None


def with_soft_labels(
    questions: Iterable[Question], scores: Iterable[np.ndarray], temperature: float, teacher_weight: float = 0.0
) -> QuestionSet:
    """The questions with softmax(scores / temperature) as their target. Where one has a target of its own, the teacher
    gets only `teacher_weight` of it."""

    def taught(question: Question, row: np.ndarray) -> Question:
        target = softmax(row[: len(question.choices)] / temperature)
        if question.has_target:
            own = question.soft_label if len(question.soft_label) else np.arange(len(target)) == question.label
            target = teacher_weight * target + (1 - teacher_weight) * np.array(own)
        return replace(question, soft_label=target.tolist())

    return QuestionSet(taught(question, row) for question, row in zip(questions, scores, strict=True))


def lack_labels(pool: Sequence[Question], labelled: Sequence[Question]) -> list[int]:
    """The indices of those in the `pool` that are not among the `labelled`."""
    return np.flatnonzero(~np.isin(digests(pool), digests(labelled))).tolist()


def taught_by(
    options: TrainOptions, labelled: Sequence[Question], pool: Sequence[Question], device: str
) -> QuestionSet:
    """The `labelled` questions and the others of the `pool`, with the mean probabilities of --teacher to learn."""
    unlabelled = [replace(pool[index], label=None, soft_label=()) for index in lack_labels(pool, labelled)]
    questions = QuestionSet(chain(labelled, unlabelled))
    totals = [np.zeros(len(question.choices)) for question in questions]
    for teacher in options.teachers:
        hits, opinions = [], _opinions(teacher, questions, options, device)
        for question, total, opinion in zip(questions, totals, opinions, strict=True):
            if opinion is not None:
                total += opinion
                hits += [] if question.label is None else [np.argmax(opinion) == question.label]
        if hits:
            logger.info(
                "%s is right on %.1f%% of %s labelled questions.", teacher, 100 * np.mean(hits), f"{len(hits):,}"
            )
    if missing := [question.id for question, total in zip(questions, totals, strict=True) if not total.any()]:
        raise DataError(
            f"No teacher has an answer to {len(missing):,} of the {len(questions):,} questions, such as question "
            f"{missing[0]}. Name the answers to both the training and the unlabelled file after --teacher."
        )
    logger.info("Learning from %s labelled and %s unlabelled questions.", f"{len(labelled):,}", f"{len(unlabelled):,}")
    with np.errstate(divide="ignore"):  # a choice that every teacher rules out stays ruled out
        return with_soft_labels(questions, map(np.log, totals), options.temperature, options.teacher_weight)


def _opinions(teacher: str, questions: QuestionSet, options: TrainOptions, device: str) -> Iterator[Opinion]:
    if Path(teacher).is_file():
        stored = _stored_answers(Path(teacher))
        opinions = [stored.get(question_key(question)) for question in questions]
        if not any(opinions):
            raise DataError(f"{teacher} answers none of the training and unlabelled questions.")
        return iter(opinions)
    index = options.index if find_saved_settings(teacher).get("uses_evidence") else None
    answering = PredictOptions(device=device, trust_remote_code=options.trust_remote_code, index=index)
    try:
        predictor = Predictor.from_pretrained(teacher, answering)
    except ModelError as error:
        raise ModelError(f"--teacher: {error}") from None
    return (answer.probabilities for answer in predictor.stream(questions))


def _stored_answers(file: Path) -> dict[str, list[float]]:
    """Each question's probabilities, by its key. Ids would not do: every file without any counts from 0."""
    answers = {}
    for place, row in json_values(file, PredictOptions()):
        if isinstance(row, dict) and "error" in row:
            continue
        try:
            answers[row["key"]] = [float(probability) for probability in row["probabilities"]]
        except (KeyError, TypeError, ValueError):
            raise DataError(
                f"{place}: a teacher's file needs the `key` and `probabilities` that `hf-mcqa predict --with_scores` "
                "writes."
            ) from None
    return answers
