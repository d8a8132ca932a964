"""Pretraining's task: blocks of text with no choices, which only the masked-LM term learns from."""

import math
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np
from transformers import PreTrainedConfig

from hf_mcqa.batching.examples import Example
from hf_mcqa.batching.masking import mask_tokens
from hf_mcqa.batching.tokens import TextTokenizer
from hf_mcqa.data import ReadOptions
from hf_mcqa.data.corpus import split_sentences
from hf_mcqa.data.loading import Labels
from hf_mcqa.tasks.masked_lm import MaskedLmTask


def fill_blocks(lines: Iterable[str], tokenize: TextTokenizer, max_length: int) -> Iterator[array]:
    """RoBERTa's inputs: whole sentences up to the limit, and a separator where a document ends."""
    room = max_length - tokenize.single.size
    separator = tokenize.single.specials[1][:1]
    block = array("i")
    for chunk in batched(_sentences(lines), 1_024):
        ids = tokenize(chunk)
        for sentence in chunk:
            if not sentence and block and tuple(block[-1:]) != separator and len(block) < room:
                block.extend(separator)
            for start in range(0, len(ids[sentence]), room):  # only a sentence longer than a block is split
                piece = ids[sentence][start : start + room]
                if len(block) + len(piece) > room:
                    yield block
                    block = array("i")
                block.extend(piece)
    if block:
        yield block


def _sentences(lines: Iterable[str]) -> Iterator[str]:
    """Each sentence with a space before it, and an empty one where a document ends."""
    for line in lines:
        yield from [f" {sentence}" for sentence in split_sentences(line)] or [""]


@dataclass(frozen=True)
class BlocksTask(MaskedLmTask):
    """A block's one score is the mean log-probability of some of its tokens, the same at every evaluation."""

    name = "pretraining"
    has_choices = False
    metric_names = ("loss", "perplexity")

    @classmethod
    def read(cls, source: Any, options: ReadOptions, labels: Labels) -> Sequence[array]:
        return source

    def check(self, questions: Sequence[array], tokenize: TextTokenizer) -> None:
        """Any block will do."""

    def encode(self, questions: Sequence[array], tokenize: TextTokenizer) -> list[Example]:
        examples = []
        for block in questions:
            example = mask_tokens(tokenize.single.fill(tuple(block)), tokenize, np.random.default_rng(sum(block)))
            example.reads = [read._replace(weight=1 / len(example.reads)) for read in example.reads]
            examples.append(example)
        return examples

    def target(self, question: array) -> tuple[None, tuple[()]]:
        return None, ()

    def digests(self, questions: Sequence[array]) -> np.ndarray:
        return np.zeros(0, dtype=np.int64)

    def learning_rate(self, config: PreTrainedConfig) -> float:
        """Half the usual rate, since the head is already trained. ALBERT's is halved already."""
        usual = super().learning_rate(config)
        return usual if config.model_type == "albert" else max(usual / 2, 1e-5)

    def metrics(self, scores: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        loss = float(-scores.sum() / max(np.count_nonzero(scores), 1))  # in a short block, no token may be picked
        return {"loss": loss, "perplexity": math.exp(loss)}

    def saved_settings(self) -> dict[str, Any]:
        return {}
