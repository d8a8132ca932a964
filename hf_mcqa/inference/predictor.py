"""Load a model once, and answer questions with it."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_mcqa.batching.collator import Collator
from hf_mcqa.batching.flaws import Flaws
from hf_mcqa.data import Question, Source, load_questions
from hf_mcqa.data.rows import DATA_SUFFIXES
from hf_mcqa.errors import SettingsError
from hf_mcqa.inference.engine import LESS_MEMORY, Engine
from hf_mcqa.inference.options import PredictOptions
from hf_mcqa.knowledge.evidence import open_index, require_evidence, with_evidence
from hf_mcqa.modeling.devices import explaining_out_of_memory, find_device, find_dtype, needs_few_shapes
from hf_mcqa.modeling.model import ChoiceModel
from hf_mcqa.modeling.speedups import cast_for_answering
from hf_mcqa.runs.answers import Abstention, Answer
from hf_mcqa.runs.model_folder import record_form
from hf_mcqa.tasks.borrowing import snapshot
from hf_mcqa.tasks.building import load_model, open_source

logger = logging.getLogger(__name__)


def _decoder_dtype(options: PredictOptions) -> torch.dtype:
    return find_dtype(options.dtype, find_device(options.device))


def _is_path(text: str) -> bool:
    return text.lower().endswith(DATA_SUFFIXES) or os.path.isdir(os.path.expanduser(text))  # noqa: PTH111, PTH112


def answering_engine(model: ChoiceModel, tokenizer: PreTrainedTokenizerBase, options: PredictOptions) -> Engine:
    """An engine that takes `model` over: it is moved, cast, and no longer fit for training."""
    model.require_trained()
    device = find_device(options.device)
    collator = Collator(tokenizer, model.task, model.packing)
    collator.batcher.fixed_shapes = needs_few_shapes(device)
    dtype = find_dtype(options.dtype, device, model.is_safe_in_fp16)
    engine = Engine(model, collator, device, dtype, options.batch_tokens)
    with explaining_out_of_memory(SettingsError, LESS_MEMORY):
        cast_for_answering(model.to(device), engine.dtype, engine.batch_tokens)
    return engine


class Predictor:
    """Answers questions. One instance may be shared by threads.

    predictor = Predictor.from_pretrained("FacebookAI/roberta-base")
    (answer,) = predictor.predict({"question": "She ___ to school.", "choices": ["go", "goes"]})
    """

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase | None = None,
        options: PredictOptions | None = None,
        **flags: Any,
    ) -> None:
        """Answer with a model in memory: a stock transformers model, or a trainer's. Its weights are copied, so it is
        neither changed nor followed; only a decoder's frozen weights are shared. The tokenizer is by default its
        checkpoint's. `flags` are the fields of `PredictOptions`."""
        options = (options or PredictOptions()).with_flags(**flags)
        ours = snapshot(model, options, _decoder_dtype(options))
        self._take_over(ours, tokenizer or open_source(ours.name_or_path, options).tokenizer(), options)

    @classmethod
    def from_pretrained(
        cls, name_or_path: str | os.PathLike[str], options: PredictOptions | None = None, **flags: Any
    ) -> Self:
        """Load a run's folder, or any masked or decoder LM. `flags` are the fields of `PredictOptions`."""
        options = (options or PredictOptions()).with_flags(**flags)
        source = open_source(name_or_path, options)
        model = load_model(source, options, decoder_dtype=_decoder_dtype(options))
        logger.info("Using %s with the %s.", name_or_path, model.task.describe(()))
        predictor = cls.__new__(cls)  # no one else has this model, so it needs no copy
        predictor._take_over(model, source.tokenizer(), options)
        return predictor

    def _take_over(self, model: ChoiceModel, tokenizer: PreTrainedTokenizerBase, options: PredictOptions) -> None:
        self.options, self.model = options, model
        self.form, self.temperature = record_form(model.notes), model.temperature
        if options.min_probability and not model.is_calibrated:
            logger.warning(
                "This model is not calibrated, so it may be right far less often than --min_probability says. "
                "`hf-mcqa evaluate` shows what each limit gives; training with validation questions calibrates it."
            )
        self.index = open_index(options, model.task)
        self.engine = answering_engine(model, tokenizer, options)
        self.collator = self.engine.collator

    def predict(self, questions: Source | Question | Mapping[str, Any] | Sequence[str]) -> list[Answer | Abstention]:
        """One answer for each question, in order. Takes a path, a data set, a list, or a single question; and for a
        PET classifier also plain texts, one or a list."""
        source: Any = [questions] if isinstance(questions, Question | Mapping) else questions
        if self.form and isinstance(source, str) and not _is_path(source):
            source = [source]
        if self.form and isinstance(source, list | tuple):
            source = [self.form.record(item) if isinstance(item, str) else item for item in source]
        answers = self.stream(load_questions(source, self.options, labels="ignored", form=self.form))
        return [answer.if_sure(self.options.min_probability) for answer in answers]

    def stream(self, questions: Sequence[Question]) -> Iterator[Answer]:
        """Like `predict`, in the same memory however many questions there are. It never abstains."""
        flaws = Flaws()
        for question, (scores, by_rule), example in self.engine.stream(self.prepare(questions)):
            flaws.add(question, example)
            yield Answer.from_scores(question, scores, bool(example.cut), example.unspelled, by_rule, self.temperature)
        flaws.report("Prediction", len(questions))

    def prepare(self, questions: Sequence[Question]) -> Iterable[Question]:
        """Refuse questions that this model cannot answer, before it answers any; add evidence if asked."""
        self.model.task.check(questions, self.collator.tokenize)
        if self.index:
            count = self.options.evidence_count or self.model.notes.get("evidence_count")
            return with_evidence(questions, self.index, count)
        if self.model.notes.get("uses_evidence"):
            require_evidence(questions, self.model.name_or_path)
        return questions
