"""Scoring many questions without gradients, in batches of a fixed number of tokens."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import chain

import numpy as np
import torch
from torch import nn

from hf_mcqa.data import Question
from hf_mcqa.data.store import chunks
from hf_mcqa.encoding.batches import Batch
from hf_mcqa.encoding.cloze import ClozeLayout
from hf_mcqa.encoding.collators import Collator
from hf_mcqa.encoding.examples import Cut, Example, Tokens
from hf_mcqa.errors import SettingsError
from hf_mcqa.modeling.cpu_kernels import FrozenLinear, limit_kernel_caches
from hf_mcqa.modeling.devices import explaining_out_of_memory, find_device, has_native_bf16
from hf_mcqa.modeling.model import ChoiceModel

_QUESTIONS_IN_MEMORY = 512
# A candidate is close if its log-probability is within this of the best one's.
_CLOSE = 4.0
_SHORT = 32
_ADVICE = "Lower --batch_tokens or --max_seq_length, or choose a smaller model."


class Scorer:
    """Takes over `model`: it is moved, cast and no longer fit for training."""

    def __init__(
        self,
        model: ChoiceModel,
        device: str | torch.device | None = None,
        dtype: str | None = None,
        batch_tokens: int | None = None,
    ) -> None:
        self.device = find_device(device)
        self.dtype = getattr(torch, dtype or ("bfloat16" if has_native_bf16(self.device) else "float32"))
        self.batch_tokens = batch_tokens or (1_024 if self.device.type == "cpu" else 16_384)
        if self.device.type == "cpu":
            limit_kernel_caches()
        with self.explaining_memory():
            self.model = model.to(self.device).eval().requires_grad_(False)
            self._cast_weights()
        model.is_cast = self.dtype != torch.float32

    def explaining_memory(self) -> AbstractContextManager[None]:
        return explaining_out_of_memory(SettingsError, _ADVICE)

    def _cast_weights(self) -> None:
        """Once, where autocast would do it on every call. The pooled heads stay in fp32."""
        network = self.model.network
        encoder = network.base_model
        prepacks = self.device.type == "cpu" and self.dtype == torch.bfloat16 and has_native_bf16(self.device)
        to_cast = [network.get_output_embeddings()] if self.model.settings.layout == "cloze" else []
        for name, module in list(encoder.named_modules()):
            if type(module) is nn.Linear and "pooler" not in name:
                if prepacks and self.model.packing and torch.backends.mkldnn.is_available():
                    encoder.set_submodule(name, FrozenLinear(module, self.batch_tokens))
                else:
                    to_cast.append(module)
        for module in to_cast:
            if isinstance(module, nn.Linear):
                module.weight = nn.Parameter(module.weight.to(self.dtype), requires_grad=False)

    def __call__(self, questions: Iterable[Question], collator: Collator) -> Iterator[tuple[Question, np.ndarray, Cut]]:
        """Each question with its choices' scores and what was cut from it, in order."""
        layout = collator.layout
        for chunk in chunks(questions, _QUESTIONS_IN_MEMORY):
            with self.explaining_memory():
                examples = layout.encode(chunk)
                scores = self._scores(examples, collator)
                if isinstance(layout, ClozeLayout) and layout.looks_twice:
                    self._look_again(examples, scores, layout, collator)
            yield from zip(chunk, scores, (example.cut for example in examples), strict=True)

    def _scores(self, examples: list[Example], collator: Collator) -> list[np.ndarray]:
        share = self.model.settings.layout == "cloze"
        owned = [(index, part) for index, example in enumerate(examples) for part in example.parts(self.batch_tokens)]
        parts = [part for _, part in owned]
        groups = list(self._groups(parts, share))
        # Everything is queued before anything is fetched, so a GPU works while the next batch is packed.
        batches = (collator.batcher([parts[index] for index in group], share) for group in groups)
        queued = [self._score(batch, collator.layout.normalised) for batch in batches]
        totals = [np.zeros(example.choices, dtype=np.float32) for example in examples]
        for index, row in zip(chain(*groups), chain(*(scores.cpu().numpy() for scores in queued)), strict=True):
            owner, part = owned[index]
            totals[owner] += row[: part.choices]
        return totals

    def _look_again(
        self, examples: list[Example], scores: list[np.ndarray], layout: ClozeLayout, collator: Collator
    ) -> None:
        """Share the probability of each question's close candidates anew among them, in place."""
        looks = []
        for example, row in zip(examples, scores, strict=True):
            close = np.flatnonzero(row > row.max() - _CLOSE)
            if len(close) > 1 and (look := layout.second_look(example, close.tolist())).reads:
                looks.append((row, close, look))
        for (row, close, _), added in zip(looks, self._scores([look for *_, look in looks], collator), strict=True):
            revised = row[close] + added[close]
            row[close] = revised - np.logaddexp.reduce(revised) + np.logaddexp.reduce(row[close])

    def precision(self) -> torch.autocast:
        """The context in which the cast model must run."""
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def _groups(self, examples: list[Example], share: bool) -> Iterator[list[int]]:
        """Roughly by length: one long sequence would widen every row of its batch, yet a mix fills rows best."""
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

    def _score(self, batch: Batch, normalised: bool) -> torch.Tensor:
        # Only CUDA keeps a copy's source alive; on a Mac, a copy that does not wait can read freed memory.
        inputs = {
            name: tensor.to(self.device, non_blocking=self.device.type == "cuda") for name, tensor in batch.items()
        }
        with torch.no_grad(), self.precision():
            return self.model(**inputs, normalised=normalised).logits
