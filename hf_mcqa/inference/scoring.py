"""Scoring many questions without gradients, in batches of a fixed number of tokens."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import torch
from torch import nn

from hf_mcqa.data import Question
from hf_mcqa.data.store import chunks
from hf_mcqa.encoding.batches import Batch
from hf_mcqa.encoding.collators import Collator
from hf_mcqa.encoding.examples import Cut, Example, Tokens
from hf_mcqa.errors import SettingsError
from hf_mcqa.modeling.allocator import reusing_freed_memory
from hf_mcqa.modeling.devices import find_device, has_native_bf16
from hf_mcqa.modeling.model import ChoiceModel

_QUESTIONS_IN_MEMORY = 512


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
        self.batch_tokens = batch_tokens or (2_048 if self.device.type == "cpu" else 16_384)
        self.model = model.to(self.device).eval().requires_grad_(False)
        # Autocast would cast these on every call. The pooled heads stay in fp32.
        encoder = [module for name, module in model.network.base_model.named_modules() if "pooler" not in name]
        for module in [*encoder, model.network.get_output_embeddings() if model.settings.layout == "cloze" else None]:
            if isinstance(module, nn.Linear):
                module.weight = nn.Parameter(module.weight.to(self.dtype), requires_grad=False)

    def __call__(self, questions: Iterable[Question], collator: Collator) -> Iterator[tuple[Question, np.ndarray, Cut]]:
        """Each question with its choices' scores and what was cut from it, in order."""
        share = self.model.settings.layout == "cloze"
        for chunk in chunks(questions, _QUESTIONS_IN_MEMORY):
            examples = collator.layout.encode(chunk)
            groups = list(self._groups(examples, share))
            # Everything is queued before anything is fetched, so a GPU works while the next batch is packed.
            with reusing_freed_memory(self.device):
                batches = (collator.batcher([examples[index] for index in group], share) for group in groups)
                queued = [self._score(batch, collator.layout.normalised) for batch in batches]
            rows = chain.from_iterable(scores.cpu().numpy() for scores in queued)
            scores = dict(zip(chain.from_iterable(groups), rows, strict=True))
            for index, (question, example) in enumerate(zip(chunk, examples, strict=True)):
                yield question, scores[index][: example.choices], example.cut

    def precision(self) -> torch.autocast:
        """The context in which the cast model must run."""
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def _groups(self, examples: list[Example], share: bool) -> Iterator[list[int]]:
        """Batches of similar lengths, since one long sequence would widen every row of its batch."""
        group: list[int] = []
        seen: set[Tokens] = set()
        size = 0
        for index in sorted(range(len(examples)), key=lambda index: len(examples[index].sequences[0].ids)):
            example = examples[index]
            added = sum(len(tokens.ids) for tokens in example.sequences if tokens not in seen)
            if group and added and size + added > self.batch_tokens:
                yield group
                group, seen, size, added = [], set(), 0, example.size
            group.append(index)
            size += added
            if share:
                seen.update(example.sequences)
        yield group

    def _score(self, batch: Batch, normalised: bool) -> torch.Tensor:
        inputs = {name: tensor.to(self.device, non_blocking=True) for name, tensor in batch.items()}
        try:
            with torch.no_grad(), self.precision():
                return self.model(**inputs, normalised=normalised).logits
        except torch.OutOfMemoryError:
            raise SettingsError("Out of memory. Lower --batch_tokens or --max_seq_length.") from None
