"""Loss terms as functions of scores, [questions, choices]. Each returns one value a question."""

import torch
from torch import Tensor
from torch.nn import functional

from hf_mcqa.batching.batches import Batch


def targets_of(batch: Batch, smoothing: float = 0.0) -> Tensor:
    """What each question is to learn, [questions, choices]: its soft label, else its label, else zeros."""
    soft, choices = batch["soft_labels"], batch["choice_mask"]
    hard = torch.arange(soft.shape[-1], device=soft.device) == batch["labels"][:, None]
    targets = torch.where(soft.any(-1, keepdim=True), soft, hard.to(soft.dtype))
    if not smoothing:
        return targets
    uniform = choices / choices.sum(-1, keepdim=True)
    return targets.lerp(uniform * targets.sum(-1, keepdim=True), smoothing)


def cross_entropy(scores: Tensor, targets: Tensor, temperature: float = 1.0) -> Tensor:
    """T² KL(targets ‖ softmax(scores / T)): plain cross-entropy for a hard target, and 0 for a row of zeros."""
    log_probabilities = functional.log_softmax(scores / temperature, dim=-1)
    return temperature**2 * (targets.xlogy(targets) - targets * log_probabilities).sum(-1)


def kl_divergence(scores: Tensor, other: Tensor) -> Tensor:
    """KL(softmax(scores) ‖ softmax(other))."""
    log_p, log_q = functional.log_softmax(scores, dim=-1), functional.log_softmax(other, dim=-1)
    return (log_p.exp() * (log_p - log_q)).sum(-1)
