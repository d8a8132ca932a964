"""What a training batch holds. Every random choice derives from (seed, epoch, example), so neither batching, nor the
number of processes, nor an interruption changes it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, Sampler

from hf_mcqa.encoding.batches import Batch
from hf_mcqa.encoding.collators import NO_TARGET, Collator, targets
from hf_mcqa.encoding.examples import Example
from hf_mcqa.encoding.masking import Masker
from hf_mcqa.training.options import TrainOptions

#: A ticket is epoch * size + index. This one fills a last batch that does not divide among the processes.
FILLER = -1


class Tickets(Dataset):
    """Hands tickets through to the collator, which holds the questions."""

    def __init__(self, size: int) -> None:
        self.size = size

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, ticket: int) -> int:
        return ticket


class TicketSampler(Sampler[int]):
    def __init__(self, size: int, seed: int, epoch: Callable[[], int], shuffle: bool, multiple_of: int) -> None:
        self.size, self.seed, self.epoch, self.shuffle = size, seed, epoch, shuffle
        self.fillers = -size % multiple_of  # accelerate would repeat questions instead

    def __len__(self) -> int:
        return self.size + self.fillers

    def __iter__(self) -> Iterator[int]:
        epoch = self.epoch()
        order = np.random.default_rng((self.seed, epoch)).permutation(self.size) if self.shuffle else range(self.size)
        yield from (epoch * self.size + int(index) for index in order)
        yield from [FILLER] * self.fillers


class StepCollator:
    """Turns tickets into a batch with all that the loss needs. To the collator's own entries it adds:

    counts        labelled questions, all questions, masked tokens
    is_real       [questions]; False for fillers
    noise_keys    [rows, width], for VAT's probe; or, with no probe:
    score_noise   [questions, choices]
    mlm           a second batch, of masked texts
    """

    def __init__(
        self, collator: Collator, labelled: Sequence[Any], unlabeled: Sequence[Any], options: TrainOptions, seed: int
    ) -> None:
        self.collator, self.labelled, self.unlabeled, self.seed = collator, labelled, unlabeled, seed
        self.uses_vat = options.uses_vat
        self.needs_keys = options.uses_vat and not options.vat_skips_probe
        self.masker = Masker(collator.tokenize) if options.mlm_alpha else None
        self.companions = options.unlabeled_ratio if unlabeled else 0

    def __call__(self, tickets: list[int]) -> Batch:
        own = [self.labelled[ticket % len(self.labelled)] for ticket in tickets]
        rngs = [np.random.default_rng((self.seed, ticket + 1, 1)) for ticket in tickets]
        drawn = [self.unlabeled[int(rng.integers(len(self.unlabeled)))] for rng in rngs for _ in range(self.companions)]
        examples = self.collator.layout.encode([*own, *drawn])
        owners = [*range(len(own)), *np.repeat(range(len(own)), self.companions)]
        sources = [(e, rngs[owner], tickets[owner] != FILLER) for e, owner in zip(examples, owners, strict=True)]

        batch: Batch = {}
        scored = sources if self.uses_vat else sources[: len(own)]
        counts = [0, 0, 0]
        if examples[0].choices:
            keys = [rng.integers(2**31, size=example.size) for example, rng, _ in scored] if self.needs_keys else None
            batch = self.collator.batcher([example for example, _, _ in scored], noise_keys=keys)
            if self.uses_vat and not self.needs_keys:
                noise = np.concatenate([rng.standard_normal(e.choices, dtype=np.float32) for e, rng, _ in scored])
                choices = batch["choice_mask"]
                batch["score_noise"] = torch.zeros(choices.shape).masked_scatter(choices, torch.from_numpy(noise))
            taught = [question if ticket != FILLER else None for question, ticket in zip(own, tickets, strict=True)]
            batch |= targets(taught + [None] * (len(scored) - len(own)), batch)
            batch["is_real"] = torch.tensor([is_real for _, _, is_real in scored])
            batch["normalised"] = self.collator.layout.normalised
            counts[:2] = int((batch["labels"] != NO_TARGET).sum()), int(batch["is_real"].sum())
        if self.masker:
            masked = [self._mask(*source) for source in (sources[len(own) :] or sources)]
            batch["mlm"] = self.collator.batcher(masked)
            counts[2] = sum(len(example.reads) for example in masked)
        return batch | {"counts": torch.tensor(counts)}

    def _mask(self, example: Example, rng: np.random.Generator, is_real: bool) -> Example:
        assert self.masker
        masked = self.masker(example.text or example.sequences[rng.integers(len(example.sequences))], rng)
        if not is_real:
            masked.reads.clear()
        return masked
