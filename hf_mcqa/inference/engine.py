"""The one scoring engine, behind `Predictor`, the trainer's evaluation and PET: no gradients, in batches of tokens."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from accelerate.utils import send_to_device
from torch import Tensor

from hf_mcqa.batching.batches import Batch
from hf_mcqa.batching.collator import Collator
from hf_mcqa.batching.examples import Example, Tokens
from hf_mcqa.data.store import chunks
from hf_mcqa.errors import SettingsError
from hf_mcqa.modeling.devices import explaining_out_of_memory
from hf_mcqa.modeling.model import ChoiceModel

LESS_MEMORY = "Lower --batch_tokens or --max_seq_length, or choose a smaller model."
_QUESTIONS_IN_MEMORY = 512
_SHORT = 32


class Engine:
    """Scores with `model` where it is, in `dtype`.

    The processes of a sharded model must all make as many passes: `most_passes` gives the largest of their numbers.
    """

    def __init__(
        self,
        model: ChoiceModel,
        collator: Collator,
        device: torch.device,
        dtype: torch.dtype,
        batch_tokens: int | None = None,
        most_passes: Callable[[int], int] = int,
    ) -> None:
        self.model, self.collator, self.device, self.dtype = model, collator, device, dtype
        self.batch_tokens = batch_tokens or (1_024 if device.type == "cpu" else 16_384)
        self._most_passes = most_passes

    def stream(self, questions: Iterable[Any]) -> Iterator[tuple[Any, np.ndarray, Example]]:
        """Each question with its choices' scores and its example, in order."""
        for chunk in chunks(questions, _QUESTIONS_IN_MEMORY):
            with explaining_out_of_memory(SettingsError, LESS_MEMORY):
                examples = self.collator.encode(chunk)
                scores = self.scores(examples)
            yield from zip(chunk, scores, examples, strict=True)

    def scores(self, examples: list[Example]) -> list[np.ndarray]:
        """Each example's scores, by the whole of its task's rule."""
        spare = examples[0].parts(1)[0]

        def rescore(examples: list[Example]) -> list[np.ndarray]:
            return self._sum_of_reads(examples, spare)

        return self.model.task.revise(examples, rescore(examples), self.collator.tokenize, rescore)

    def run(self, batch: Batch) -> Tensor:
        """One pass, [questions, choices]."""
        # Only CUDA keeps a copy's source alive; on a Mac, a copy that does not wait can read freed memory.
        batch = send_to_device(batch, self.device, non_blocking=self.device.type == "cuda")
        with self.running():
            return self.model(**batch).logits

    @contextmanager
    def running(self) -> Iterator[None]:
        """The context in which the model must run."""
        with torch.no_grad(), torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            yield

    def _sum_of_reads(self, examples: list[Example], spare: Example) -> list[np.ndarray]:
        """`spare` fills the passes that only other processes need."""
        share = self.model.task.shares_sequences
        owned = [(index, part) for index, example in enumerate(examples) for part in example.parts(self.batch_tokens)]
        parts = [part for _, part in owned]
        groups = list(self._groups(parts, share))
        extra_passes = self._most_passes(len(groups)) - len(groups)
        # Everything is queued before anything is fetched, so a GPU works while the next batch is packed.
        queued = [self.run(self.collator.batcher([parts[index] for index in group], share)) for group in groups]
        for _ in range(extra_passes):
            self.run(self.collator.batcher([spare]))
        totals = [np.zeros(example.choices, dtype=np.float32) for example in examples]
        for index, row in zip(chain(*groups), chain(*(scores.cpu().numpy() for scores in queued)), strict=True):
            owner, part = owned[index]
            totals[owner] += row[: part.choices]
        return totals

    def _groups(self, examples: list[Example], share: bool) -> Iterator[list[int]]:
        """The examples of each batch, sorted only roughly by length: one long sequence would widen every row of its
        batch, yet a mix fills rows best."""
        group: list[int] = []
        seen: set[Tokens] = set()
        size = 0
        magnitudes = [max(len(example.sequences[0].ids), _SHORT).bit_length() for example in examples]
        for index in sorted(range(len(examples)), key=magnitudes.__getitem__):
            example = examples[index]
            added = sum(len(tokens.ids) for tokens in example.sequences if tokens not in seen)
            if group and added and size + added > self.batch_tokens:
                yield group
                group, seen, size, added = [], set(), 0, example.size
            group.append(index)
            size += added
            if share:
                seen.update(example.sequences)
        if group:
            yield group
