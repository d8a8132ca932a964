"""The collator: questions in, a batch for `ChoiceModel` out."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from transformers import PreTrainedTokenizerBase

from hf_mcqa.batching.batches import Batch, Batcher
from hf_mcqa.batching.examples import Example
from hf_mcqa.batching.tokens import TextTokenizer
from hf_mcqa.data import Question, load_questions

NO_LABEL = -100


class Layout(Protocol):
    """What a collator needs of a task."""

    def encode(self, questions: Sequence[Any], tokenize: TextTokenizer) -> list[Example]: ...

    def target(self, question: Any) -> tuple[int | None, Sequence[float]]: ...


class Collator:
    """Encodes questions as its task says, and stores them in rows. To the `Batcher`'s entries it adds:

        labels         [questions]; the right choice, by which answers are judged, or -100
        soft_labels    [questions, choices]; where a row is not all zeros, it is learned in place of the label

    A subclass may override `__call__` to change the questions or the batch, in training and evaluation alike.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, task: Layout, packing: bool = True) -> None:
        self.tokenize = TextTokenizer(tokenizer)
        self.task = task
        pad_left = tokenizer.padding_side == "left" and self.tokenize.pair.anchor_is_last
        self.batcher = Batcher(tokenizer.pad_token_id or 0, packing, pad_left=pad_left)

    def __call__(self, features: Sequence[Any]) -> Batch:
        questions = [_as_question(item) if isinstance(item, Mapping) else item for item in features]
        batch = self.batcher(self.encode(questions))
        labels = np.full(len(questions), NO_LABEL)
        soft_labels = np.zeros(batch["choice_mask"].shape, dtype=np.float32)
        for row, (label, soft_label) in enumerate(map(self.task.target, questions)):
            soft_labels[row, : len(soft_label)] = soft_label
            if label is not None or len(soft_label):
                labels[row] = soft_labels[row].argmax() if label is None else label
        return batch | {"labels": torch.from_numpy(labels), "soft_labels": torch.from_numpy(soft_labels)}

    def encode(self, questions: Sequence[Any]) -> list[Example]:
        return self.task.encode(questions, self.tokenize)


def _as_question(row: Mapping[str, Any]) -> Question:
    """A dict as a question. One row is too little to tell how answers are written, so a number counts from 0."""
    is_number = any(isinstance(row.get(name), int) for name in ("label", "answer"))
    (question,) = load_questions([row], answer_format="zero_based" if is_number else None)
    return question
