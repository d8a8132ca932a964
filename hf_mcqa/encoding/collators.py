"""Collators: questions in, a batch for `ChoiceModel` out."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from hf_mcqa.data import Question, load_questions
from hf_mcqa.data.store import chunks
from hf_mcqa.encoding.batches import Batch, Batcher
from hf_mcqa.encoding.choices import JointLayout, PairLayout, TextLayout
from hf_mcqa.encoding.cloze import ClozeLayout
from hf_mcqa.encoding.examples import Cut, Layout
from hf_mcqa.encoding.settings import ScoringOptions
from hf_mcqa.encoding.tokens import TextTokenizer

logger = logging.getLogger(__name__)

NO_TARGET = -100
_COVERAGE_SAMPLE = 200


class Collator:
    """A layout, and a way to store its examples."""

    def __init__(self, tokenize: TextTokenizer, layout: Layout, settings: ScoringOptions, packing: bool) -> None:
        self.tokenize = tokenize
        self.layout = layout
        self.settings = settings
        tokenizer = tokenize.tokenizer
        pad_left = tokenizer.padding_side == "left" and tokenize.pair.anchor_is_last
        self.batcher = Batcher(tokenizer.pad_token_id or 0, packing, pad_left=pad_left)

    def __call__(self, features: Sequence[Question] | Sequence[Mapping[str, Any]]) -> Batch:
        """Rows of a data set are too few to tell how answers are written, so a dict's number counts from 0."""
        questions = [item if isinstance(item, Question) else _as_question(item) for item in features]
        batch = self.batcher(self.layout.encode(questions))
        return batch | targets(questions, batch) | {"normalised": self.layout.normalised}

    def check_coverage(self, questions: Sequence[Question]) -> None:
        sample = (questions[index] for index in range(0, len(questions), len(questions) // _COVERAGE_SAMPLE + 1))
        self.tokenize.check_coverage(text for q in sample for text in (q.context, q.stem, *q.choices))

    def survey(self, questions: Sequence[Question], name: str) -> set[int]:
        """Encode every question once, report truncation, and return the indices of those it touches."""
        self.check_coverage(questions)
        cuts = [example.cut for chunk in chunks(questions, 512) for example in self.layout.encode(chunk)]
        report_truncation(Counter(cuts), name)
        return {index for index, cut in enumerate(cuts) if cut}


class DataCollatorForChoices(Collator):
    """Batches multiple-choice questions with any number of choices, labelled or not.

    With questions "Q" (choices "a", "b") and "R" ("c", "d", "e"), and rows wide enough for three sequences:

        input_ids    [CLS] Q [SEP] a [SEP] [CLS] Q [SEP] b [SEP] [CLS] R [SEP] c [SEP]
                     [CLS] R [SEP] d [SEP] [CLS] R [SEP] e [SEP] [PAD] ...
        segment_ids  1 1 1 1 1 2 2 2 2 2 3 3 3 3 3
                     4 4 4 4 4 5 5 5 5 5 0 0 0 0 0
        choice_mask  [[True, True, False], [True, True, True]]
    """

    def __init__(
        self,
        tokenizer: Any,
        max_seq_length: int = 512,
        layout: str = "pair",
        question_prefix: str = "",
        choice_prefix: str = "",
        packing: bool = True,
        classes: Sequence[str] = (),
    ) -> None:
        tokenize = TextTokenizer(tokenizer)
        settings = ScoringOptions(layout, None, None, question_prefix, choice_prefix, max_seq_length)
        arrangement: Layout = TextLayout(tokenize, max_seq_length, classes)
        if layout != "text":
            kind = JointLayout if layout == "joint" else PairLayout
            arrangement = kind(tokenize, max_seq_length, question_prefix, choice_prefix)
        super().__init__(tokenize, arrangement, settings, packing)


class DataCollatorForCloze(Collator):
    """Batches cloze questions. "I ___ it" with choices "ate" and "have eaten" becomes, by the default rule:

    [CLS] I [MASK] it [SEP]           reads "ate"
    [CLS] I [MASK] [MASK] it [SEP]    reads "have"
    [CLS] I have [MASK] it [SEP]      reads "eaten"
    """

    def __init__(
        self, tokenizer: Any, max_seq_length: int = 512, scoring: str = "left_to_right", packing: bool = True
    ) -> None:
        tokenize = TextTokenizer(tokenizer)
        settings = ScoringOptions("cloze", scoring=scoring, max_seq_length=max_seq_length)
        super().__init__(tokenize, ClozeLayout(tokenize, max_seq_length, scoring), settings, packing)


def collator_for(tokenizer: Any, settings: ScoringOptions, packing: bool, classes: Sequence[str] = ()) -> Collator:
    """The collator for a model's resolved settings."""
    assert settings.max_seq_length and settings.layout
    if settings.layout == "cloze":
        return DataCollatorForCloze(tokenizer, settings.max_seq_length, str(settings.scoring), packing)
    prefixes = settings.question_prefix or "", settings.choice_prefix or ""
    return DataCollatorForChoices(tokenizer, settings.max_seq_length, settings.layout, *prefixes, packing, classes)


def targets(questions: Sequence[Question | None], batch: Batch) -> Batch:
    """`labels` [Q], by which answers are judged, and `targets` [Q, C], which are learned: a distribution over the
    choices, or zeros where there is none. A soft label is the target; it judges only where there is no gold label."""
    distributions = np.zeros(batch["choice_mask"].shape, dtype=np.float32)
    labels = np.full(len(questions), NO_TARGET)
    for row, question in enumerate(questions):
        if question is None or not question.has_target:
            continue
        if len(question.soft_label):
            distributions[row, : len(question.choices)] = question.soft_label
        else:
            distributions[row, question.label] = 1.0
        labels[row] = distributions[row].argmax() if question.label is None else question.label
    return {"labels": torch.from_numpy(labels), "targets": torch.from_numpy(distributions)}


def report_truncation(cuts: Counter[Cut], name: str) -> None:
    if parts := [f"{cut.name.lower()} in {cuts[cut]:,}" for cut in Cut if cut and cuts[cut]]:
        logger.warning(
            "%s: %s of %s questions are longer than --max_seq_length. Shortened: %s.",
            *(name, f"{cuts.total() - cuts[Cut.NOTHING]:,}", f"{cuts.total():,}", ", ".join(parts)),
        )


def _as_question(row: Mapping[str, Any]) -> Question:
    is_number = any(isinstance(row.get(name), int) for name in ("label", "answer"))
    (question,) = load_questions([row], answer_format="zero_based" if is_number else None)
    return question
