"""What people run today: transformers' multiple-choice example, and VAT as the paper writes it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import Trainer

from hf_mcqa import Question


def tokenized(tokenizer: Any, question: Question) -> dict[str, Any]:
    first = [f"{question.context} {question.stem}".strip()] * len(question.choices)
    return {**tokenizer(first, list(question.choices), truncation=True, max_length=512), "label": question.label}


class TextbookVat(Trainer):
    """A supervised pass; a clean pass for the target; a pass and `backward` for the direction; a perturbed pass."""

    def compute_loss(self, model: Any, inputs: dict[str, Tensor], *_: Any, **__: Any) -> Tensor:
        labels = inputs.pop("labels")
        real = inputs["attention_mask"].flatten(0, 1)[..., None]

        def unit(vectors: Tensor) -> Tensor:
            return functional.normalize((vectors * real).flatten(1), dim=1).view_as(vectors)

        def divergence(delta: Tensor) -> Tensor:
            with self.model.base_model.embeddings.register_forward_hook(lambda module, _, output: output + delta):
                return functional.kl_div(model(**inputs).logits.log_softmax(-1), target, reduction="batchmean")

        with torch.no_grad():
            target = model(**inputs).logits.softmax(-1)
        size = self.model.get_input_embeddings().embedding_dim
        probe = unit(torch.randn(*real.shape[:2], size, device=real.device)).requires_grad_()
        divergence(probe).backward()
        model.zero_grad()
        assert probe.grad is not None
        return divergence(unit(probe.grad)) + functional.cross_entropy(model(**inputs).logits, labels)
