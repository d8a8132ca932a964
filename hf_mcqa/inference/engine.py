"""The one scoring engine, behind `Predictor`, the trainer's evaluation and PET: no gradients, in batches of tokens."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import batched, pairwise
from typing import Any

import numpy as np
import torch
from accelerate.utils import send_to_device
from torch import Tensor
from tqdm import tqdm

from hf_mcqa.batching.batches import Batch
from hf_mcqa.batching.collator import Collator
from hf_mcqa.batching.examples import Example, Part, Tokens, first_slots
from hf_mcqa.batching.packing import round_up
from hf_mcqa.batching.prefix_trees import fold_together
from hf_mcqa.batching.tokens import Ids
from hf_mcqa.errors import SettingsError
from hf_mcqa.modeling.decoders import remember
from hf_mcqa.modeling.devices import explaining_out_of_memory
from hf_mcqa.modeling.model import ChoiceModel
from hf_mcqa.modeling.task import Scored

LESS_MEMORY = "Lower --batch_tokens or --max_seq_length, or choose a smaller model."
_QUESTIONS_IN_MEMORY = 512
_SHORT = 32
# No answer comes until all those in memory do. After so many seconds, a terminal shows how far they are.
_LONG_WAIT = 5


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
        on_cpu = 512 if model.is_decoder else 1_024
        self.batch_tokens = batch_tokens or (on_cpu if device.type == "cpu" else 16_384)
        self._most_passes = most_passes

    def stream(self, questions: Iterable[Any]) -> Iterator[tuple[Any, Scored, Example]]:
        """Each question with its choices' scores and its example, in order."""
        for chunk in batched(questions, _QUESTIONS_IN_MEMORY):
            with explaining_out_of_memory(SettingsError, LESS_MEMORY):
                examples = self.collator.encode(chunk)
                outcomes = self.answer(examples)
            yield from zip(chunk, outcomes, examples, strict=True)

    def answer(self, examples: list[Example]) -> list[Scored]:
        """Each example's scores, by the whole of its task's rule."""
        rescore = partial(self._sum_of_reads, spare=examples[0].parts(1)[0])
        return self.model.task.answer(examples, self.collator.tokenize, rescore)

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
        share, batcher = self.model.task.shares_sequences, self.collator.batcher
        by_opening = self._parts(examples)
        passes = [
            (opening, [parts[index] for index in group])
            for opening, parts in by_opening.items()
            for group in self._groups([part.example for part in parts], share)
        ]
        extra_passes = self._most_passes(len(passes)) - len(passes)
        with self.running():
            openings = {ids: {"opening": remember(self.model.network, ids)} for ids in by_opening if ids}
        # Everything is queued before anything is fetched, so a GPU works while the next batch is packed.
        queued = []
        for ids, parts in tqdm(passes, unit="batch", delay=_LONG_WAIT, leave=False, disable=None):
            queued.append(self.run(batcher(self._filled_up(parts), share) | openings.get(ids, {})))
        for _ in range(extra_passes):
            self.run(batcher([spare]))
        bounds = first_slots(examples)
        totals = np.zeros(bounds[-1], dtype=np.float32)
        for (_, parts), scores in zip(passes, queued, strict=True):
            for part, row in zip(parts, scores[: len(parts)].cpu().numpy(), strict=True):
                totals[part.slots] += row[: len(part.slots)]
        return [totals[start:end] for start, end in pairwise(bounds)]

    def _filled_up(self, parts: list[Part]) -> list[Example]:
        """A batch's examples; for fixed shapes, with empty ones up to a round number."""
        count = round_up(len(parts), steps=1) if self.collator.batcher.fixed_shapes else len(parts)
        return [part.example for part in parts] + [Example([], [], choices=1)] * (count - len(parts))

    def _parts(self, examples: list[Example]) -> dict[Ids, list[Part]]:
        """The work in parts that fit a batch, by the opening that they go on from."""
        batcher = self.collator.batcher
        if batcher.packing and any(example.is_causal for example in examples):
            # An opening's pass would be one more shape to compile, or one that other processes must make too.
            finds_opening = not (self.device.type == "xla" or self.model.is_sharded)
            return fold_together(examples, self.batch_tokens, finds_opening)
        parts = []
        for example, first in zip(examples, first_slots(examples), strict=False):
            parts += [Part(part, range(first, first + part.choices)) for part in example.parts(self.batch_tokens)]
        return {(): parts}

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
