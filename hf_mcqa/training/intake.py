"""How a trainer takes in questions: it adds their evidence, keeps held-out ones apart, and meets problems early."""

import logging
from collections.abc import Sequence
from itertools import batched
from typing import Any

import numpy as np

from hf_mcqa.batching.collator import Collator
from hf_mcqa.batching.flaws import Flaws
from hf_mcqa.data import QuestionSet
from hf_mcqa.data.splits import report_overlap
from hf_mcqa.knowledge.evidence import check_reads_evidence, open_index, require_evidence, with_evidence
from hf_mcqa.modeling.model import ChoiceModel
from hf_mcqa.runs.model_folder import read_saved_settings, read_trained_on
from hf_mcqa.training.options import TrainOptions

logger = logging.getLogger(__name__)

#: Past so many questions, one is tokenized before training only if it may be too long.
_ALWAYS_SURVEYED = 5_000


class Intake:
    def __init__(
        self, model: ChoiceModel, collator: Collator, options: TrainOptions, training: Sequence[Any] | None
    ) -> None:
        self._model, self._collator, self._options = model, collator, options
        self._index = open_index(options, model.task)
        self._note_evidence(training)
        self.training = self.prepare(training)
        self._training_digests = model.task.digests(training or ())
        self._held_out: list[tuple[str, np.ndarray]] = []
        if training and read_saved_settings(model.config) and not len(model.trained_on):
            logger.warning(
                "%s has no list of the questions that it was trained on. Any that are scored here flatter it.",
                model.name_or_path,
            )

    def switch_to(self, model: ChoiceModel, collator: Collator) -> None:
        """Serve `model`, which takes the place of the one that was prepared."""
        model.notes = self._model.notes
        self._model, self._collator = model, collator

    def prepare(self, source: Any) -> Any:
        """`source` as the model is to read it; None for None."""
        if source is None:
            return None
        questions = self.with_evidence(self._model.task.read(source, self._options.for_other_files(), "optional"))
        if self._model.notes.get("uses_evidence"):
            require_evidence(questions, self._model.name_or_path)
        return questions

    def with_evidence(self, questions: Sequence[Any]) -> Sequence[Any]:
        if self._index and not all(question.evidence for question in questions):
            return QuestionSet(with_evidence(questions, self._index, self._model.notes["evidence_count"]))
        return questions

    def hold_out(self, questions: Sequence[Any], name: str) -> None:
        """Note questions that will be scored, and say how many of them are in the training data."""
        found = self._model.task.digests(questions)
        self._held_out.append((name, found))
        report_overlap(found, self._training_digests, name)
        self._report_known(self._model.name_or_path, self._model.trained_on, name, found)
        for teacher in self._options.teachers:
            self._report_known(f"The teacher {teacher}", read_trained_on(teacher), name, found)

    def note_training(self, checkpoint: str | None) -> None:
        """Have the model remember its training questions, and those of the `checkpoint` that it goes on from."""
        known = np.union1d(self._model.trained_on, self._training_digests)
        others = np.setdiff1d(read_trained_on(checkpoint), known)
        for name, found in self._held_out:
            self._report_known(checkpoint, others, name, found)
        self._model.trained_on = np.concatenate([known, others])

    def _report_known(self, model: str | None, known: np.ndarray, name: str, found: np.ndarray) -> None:
        if count := np.isin(found, known).sum():
            logger.warning("%s was already trained on %d of the %d %s questions.", model, count, len(found), name)

    def survey(self, questions: Sequence[Any], name: str) -> set[int]:
        """Meet now any question that cannot be used, and report truncation. Returns the indices that it touches."""
        task = self._model.task
        task.check(questions, self._collator.tokenize)
        indices: Sequence[int] = range(len(questions))
        if isinstance(questions, QuestionSet):  # a token takes a byte or more
            sizes = enumerate(questions.sizes)
            indices = [index for index, size in sizes if index < _ALWAYS_SURVEYED or size > task.max_seq_length]
        flaws, truncated = Flaws(), set()
        for chunk in batched(indices, 512):
            surveyed = [questions[index] for index in chunk]
            for index, question, example in zip(chunk, surveyed, self._collator.encode(surveyed), strict=True):
                flaws.add(question, example)
                if example.cut:
                    truncated.add(index)
        flaws.report(name, len(questions))
        return truncated

    def _note_evidence(self, training: Sequence[Any] | None) -> None:
        """Note in the model whether it reads evidence: as it did, unless it is about to be trained."""
        model = self._model
        count = self._options.evidence_count or model.notes.get("evidence_count")
        has_evidence = bool(self._index or (training and getattr(training[0], "evidence", None)))
        if training:
            if model.notes.get("uses_evidence") and not has_evidence:
                logger.warning("%s was trained with evidence, and now goes on without.", model.name_or_path)
            model.notes = {}
        if has_evidence:
            check_reads_evidence(model.task)
            model.notes |= {"uses_evidence": True, "evidence_count": count}
