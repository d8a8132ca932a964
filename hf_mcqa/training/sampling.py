"""What a step holds, and its randomness. Each random choice about a question derives from (seed, epoch, question), so
neither batching, nor the number of processes, nor an interruption changes it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, Sampler

from hf_mcqa.batching.batches import Batch
from hf_mcqa.batching.collator import NO_LABEL, Collator
from hf_mcqa.batching.masking import mask_tokens
from hf_mcqa.errors import SettingsError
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


@dataclass
class _Drawn:
    """A question in a step, with its ticket's generator."""

    question: Any
    rng: np.random.Generator
    is_real: bool


@dataclass
class StepCollator:
    """Turns tickets into a batch with all that the loss needs. To the collator's own entries it adds:

    counts        labelled questions, all questions, masked tokens
    is_real       [questions]; False for fillers
    noise_keys    [rows, width], for VAT's probe; or, with no probe:
    score_noise   [questions, choices]
    mlm           a second batch, of masked texts
    """

    collator: Collator
    labelled: Sequence[Any]
    unlabeled: Sequence[Any]
    options: TrainOptions
    seed: int
    has_choices: bool

    def __call__(self, tickets: list[int]) -> Batch:
        own, companions = [], []
        for ticket in tickets:
            rng, is_real = np.random.default_rng((self.seed, ticket + 1, 1)), ticket != FILLER
            own.append(_Drawn(self.labelled[ticket % len(self.labelled)], rng, is_real))
            for _ in range(self.options.unlabeled_ratio if self.unlabeled else 0):
                companions.append(_Drawn(self.unlabeled[int(rng.integers(len(self.unlabeled)))], rng, is_real))

        batch: Batch = {}
        labelled = questions = masked = 0
        if self.has_choices:
            batch = self._choices(own, companions if self.options.uses_vat else [])
            labelled, questions = int((batch["labels"] != NO_LABEL).sum()), int(batch["is_real"].sum())
        if self.options.mlm_alpha:
            batch["mlm"], masked = self._masked(companions or own)
        return batch | {"counts": torch.tensor([labelled, questions, masked])}

    def _choices(self, own: list[_Drawn], companions: list[_Drawn]) -> Batch:
        scored = own + companions
        batch = self.collator([drawn.question for drawn in scored])
        if len(batch["labels"]) != len(scored):
            raise SettingsError("A collator must give one row of labels for each question that it is given.")
        batch["is_real"] = torch.tensor([drawn.is_real for drawn in scored])
        is_untaught = torch.tensor([not drawn.is_real for drawn in own] + [True] * len(companions))
        batch["labels"][is_untaught], batch["soft_labels"][is_untaught] = NO_LABEL, 0.0
        if self.options.vat_skips_probe:
            choices = batch["choice_mask"]
            counts = zip(scored, choices.sum(-1).tolist(), strict=True)
            noise = np.concatenate([drawn.rng.standard_normal(count, dtype=np.float32) for drawn, count in counts])
            batch["score_noise"] = torch.zeros(choices.shape).masked_scatter(choices, torch.from_numpy(noise))
        elif self.options.uses_vat:
            counts = zip(scored, batch["token_counts"].tolist(), strict=True)
            keys = np.concatenate([drawn.rng.integers(2**31, size=count) for drawn, count in counts])
            segments = batch["segment_ids"]
            cells_in_order = segments.flatten().argsort(stable=True)[-len(keys) :]  # the padding sorts first
            batch["noise_keys"] = torch.zeros_like(segments).put(cells_in_order, torch.from_numpy(keys))
        return batch

    def _masked(self, sources: list[_Drawn]) -> tuple[Batch, int]:
        """The masked-LM term's batch, and its number of targets."""
        masked = []
        for drawn, example in zip(sources, self.collator.encode([drawn.question for drawn in sources]), strict=True):
            text = example.text or example.sequences[drawn.rng.integers(len(example.sequences))]
            masked.append(mask_tokens(text, self.collator.tokenize, drawn.rng))
            if not drawn.is_real:
                masked[-1].reads.clear()
        return self.collator.batcher(masked), sum(len(example.reads) for example in masked)


class DropoutSeeds:
    """Seeds each batch's dropout masks from (seed, step, batch, process).

    VAT's passes then see the clean pass's masks, without which its KL would be above 0 with no perturbation at all; and
    a resumed run sees the masks it would have seen.
    """

    def __init__(self, device: torch.device, seed: int, process: int) -> None:
        self.device, self._entropy = device, (seed, process)
        self._step, self._batch, self.seed = -1, 0, seed

    def next_batch(self, step: int) -> None:
        self._batch = self._batch + 1 if step == self._step else 0
        self._step = step
        self.seed = int(np.random.SeedSequence((*self._entropy, step, self._batch)).generate_state(1)[0])

    def restart_step(self) -> None:
        self._step = -1

    def rewind(self) -> None:
        """Make the next forward pass draw this batch's masks."""
        if self.device.type == "cpu":
            torch.default_generator.manual_seed(self.seed)
        elif self.device.type == "xla":
            import torch_xla

            torch_xla.manual_seed(self.seed)
        else:
            torch.get_device_module(self.device).manual_seed(self.seed)
