"""Load a model once, and answer questions with it."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hf_mcqa.data import Question, Source, load_questions
from hf_mcqa.data.blanks import has_blank
from hf_mcqa.encoding.collators import collator_for, report_truncation
from hf_mcqa.encoding.examples import Cut
from hf_mcqa.errors import DataError, SettingsError
from hf_mcqa.inference.answers import Answer
from hf_mcqa.inference.options import PredictOptions
from hf_mcqa.inference.scoring import Scorer
from hf_mcqa.knowledge.evidence import check_layout, open_index, with_evidence
from hf_mcqa.modeling.loading import Checkpoint, require_trained
from hf_mcqa.modeling.model import ChoiceModel
from hf_mcqa.modeling.record import read_record, record_form

logger = logging.getLogger(__name__)


class Predictor:
    """Answers questions. One instance may be shared by threads.

    >>> predictor = Predictor.from_pretrained("FacebookAI/roberta-base")
    >>> predictor.predict([{"question": "She ___ to school.", "choices": ["go", "goes"]}])[0].choice
    'goes'
    """

    def __init__(self, model: ChoiceModel, tokenizer: Any, options: PredictOptions | None = None) -> None:
        require_trained(model)
        self.options = options or PredictOptions()
        self.model = model
        self.record = read_record(model.config)
        self.form = record_form(self.record)
        self.collator = collator_for(tokenizer, model.settings, model.packing)
        self.index = open_index(self.options)
        self.scorer = Scorer(model, self.options.device, self.options.dtype, self.options.batch_tokens)

    @classmethod
    def from_pretrained(
        cls, name_or_path: str | os.PathLike[str], options: PredictOptions | None = None, **flags: Any
    ) -> "Predictor":
        """Load a run's folder, a Hub name, or a plain masked LM. `flags` are the fields of `PredictOptions`."""
        options = replace(options or PredictOptions(), model_name_or_path=str(name_or_path), **flags)
        checkpoint = Checkpoint(options)
        model = checkpoint.answering_model()
        logger.info("Using %s with the %s layout.", name_or_path, model.settings.layout)
        return cls(model, checkpoint.tokenizer(), options)

    def predict(self, questions: Source | Question | Mapping[str, Any]) -> list[Answer]:
        """One answer for each question, in order. Takes a path, a data set, a list, or a single question."""
        if isinstance(questions, Question | Mapping):
            questions = [questions]  # type: ignore[assignment]
        return list(self.stream(load_questions(questions, self.options, labels="ignored", form=self.form)))  # type: ignore[arg-type]

    def stream(self, questions: Sequence[Question]) -> Iterator[Answer]:
        """Like `predict`, in the same memory however many questions there are."""
        cuts: Counter[Cut] = Counter()
        for question, scores, cut in self.scorer(self.prepare(questions), self.collator):
            cuts[cut] += 1
            yield Answer.from_scores(question, scores, truncated=bool(cut))
        report_truncation(cuts, "Prediction")

    def prepare(self, questions: Sequence[Question]) -> Iterable[Question]:
        """Refuse questions that this model cannot answer, before it answers any; add evidence if asked."""
        name, layout = self.model.name_or_path, self.model.settings.layout
        if layout == "cloze" and (odd := next((q for q in questions if not has_blank(q)), None)):
            raise DataError(
                f"Question {odd.id} ({odd.stem[:60]!r}) does not have exactly one blank, such as ___. {name} can only "
                "fill blanks: it has no trained multiple-choice head. For other questions, run hf-mcqa train first."
            )
        if layout == "text":
            labels = tuple(label for _, label in sorted(self.model.config.id2label.items()))
            if odd := next((question for question in questions if question.choices != labels), None):
                raise DataError(f"Question {odd.id}: {name} is a classifier, so the choices must be {list(labels)}.")
        self.collator.check_coverage(questions)
        count = self.options.evidence_count or self.record.get("evidence_count")
        if self.index:
            check_layout(layout)
            return with_evidence(questions, self.index, count)
        if self.record.get("uses_evidence") and questions and not questions[0].evidence:
            raise SettingsError(f"{name} was trained with retrieved evidence. Pass the same --index.")
        return questions
