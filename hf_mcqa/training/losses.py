"""Loss terms as functions of scores, [questions, choices]. Each returns one value a question."""

from torch import Tensor
from torch.nn import functional


def cross_entropy(scores: Tensor, targets: Tensor, temperature: float = 1.0) -> Tensor:
    """T² KL(targets ‖ softmax(scores / T)): plain cross-entropy for a hard target, and 0 for a row of zeros."""
    log_probabilities = functional.log_softmax(scores / temperature, dim=-1)
    return temperature**2 * (targets.xlogy(targets) - targets * log_probabilities).sum(-1)


def smoothed(targets: Tensor, choice_mask: Tensor, share: float) -> Tensor:
    uniform = choice_mask / choice_mask.sum(-1, keepdim=True)
    return targets.lerp(uniform * targets.sum(-1, keepdim=True), share) if share else targets


def kl_divergence(scores: Tensor, other: Tensor) -> Tensor:
    """KL(softmax(scores) ‖ softmax(other))."""
    log_p, log_q = functional.log_softmax(scores, dim=-1), functional.log_softmax(other, dim=-1)
    return (log_p.exp() * (log_p - log_q)).sum(-1)
