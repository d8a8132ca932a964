"""Load a model once, and answer questions with it."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hf_mcqa.data import Question, Source, load_questions
from hf_mcqa.data.blanks import has_blank
from hf_mcqa.encoding.choices import TextLayout
from hf_mcqa.encoding.collators import collator_for, report_truncation
from hf_mcqa.encoding.examples import Cut
from hf_mcqa.errors import DataError
from hf_mcqa.inference.options import PredictOptions
from hf_mcqa.inference.scoring import Scorer
from hf_mcqa.knowledge.evidence import check_layout, open_index, require_evidence, with_evidence
from hf_mcqa.modeling.borrowing import snapshot
from hf_mcqa.modeling.loading import Checkpoint, require_trained
from hf_mcqa.modeling.model import ChoiceModel
from hf_mcqa.options import with_flags
from hf_mcqa.runs.answers import Answer
from hf_mcqa.runs.model_folder import record_form

logger = logging.getLogger(__name__)


class Predictor:
    """Answers questions. One instance may be shared by threads.

    >>> predictor = Predictor.from_pretrained("FacebookAI/roberta-base")
    >>> predictor.predict([{"question": "She ___ to school.", "choices": ["go", "goes"]}])[0].choice
    'goes'
    """

    def __init__(self, model: Any, tokenizer: Any = None, options: PredictOptions | None = None, **flags: Any) -> None:
        """Answer with a model in memory: a stock transformers model, or a trainer's. Its weights are copied, so it is
        neither changed nor followed. The tokenizer is by default its checkpoint's. `flags` are the fields of
        `PredictOptions`."""
        options = with_flags(options or PredictOptions(), flags)
        ours = snapshot(model, options)
        tokenizer = tokenizer or Checkpoint(replace(options, model_name_or_path=ours.name_or_path)).tokenizer()
        self._take_over(ours, tokenizer, options)

    @classmethod
    def from_pretrained(
        cls, name_or_path: str | os.PathLike[str], options: PredictOptions | None = None, **flags: Any
    ) -> "Predictor":
        """Load a run's folder, a Hub name, or a plain masked LM. `flags` are the fields of `PredictOptions`."""
        options = with_flags(options or PredictOptions(), flags | {"model_name_or_path": str(name_or_path)})
        checkpoint = Checkpoint(options)
        model = checkpoint.answering_model()
        logger.info("Using %s with the %s layout.", name_or_path, model.settings.layout)
        predictor = cls.__new__(cls)  # no one else has this model, so it needs no copy
        predictor._take_over(model, checkpoint.tokenizer(), options)
        return predictor

    def _take_over(self, model: ChoiceModel, tokenizer: Any, options: PredictOptions) -> None:
        require_trained(model)
        self.options, self.model = options, model
        self.form = record_form(model.notes)
        self.collator = collator_for(tokenizer, model.settings, model.packing, model.classes)
        self.index = open_index(options)
        self.scorer = Scorer(model, options.device, options.dtype, options.batch_tokens)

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
        if isinstance(self.collator.layout, TextLayout):
            for question in questions:
                self.collator.layout.outputs(question)
        self.collator.check_coverage(questions)
        if self.index:
            check_layout(layout)
            count = self.options.evidence_count or self.model.notes.get("evidence_count")
            return with_evidence(questions, self.index, count)
        if self.model.notes.get("uses_evidence"):
            require_evidence(questions, name)
        return questions
