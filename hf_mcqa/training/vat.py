"""Virtual adversarial training (Miyato et al. 2018): answers should not change under a small, worst-case nudge."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from hf_mcqa.encoding.batches import Batch
from hf_mcqa.training.losses import kl_divergence
from hf_mcqa.training.options import TrainOptions

#: The batch's scores with a perturbation [rows, width, size] on its embeddings, under the clean pass's dropout masks.
Rescore = Callable[[Tensor], Tensor]
_NOISE_VECTORS = 1_024
# Large enough that fp16 gradients do not underflow on their way back, small enough that they do not overflow.
_GRADIENT_SCALE = 64.0


def unit_per_sequence(vectors: Tensor, batch: Batch) -> Tensor:
    """Scale to length 1 in each sequence and 0 on padding. A sequence with no finite, non-zero length becomes 0."""
    segments = batch["segment_ids"]
    squares = vectors.float().square().sum(-1)
    totals = squares.new_zeros(len(batch["anchor_cells"]) + 1).index_add(0, segments.flatten(), squares.flatten())
    lengths = totals.sqrt()[segments][..., None]
    return torch.where((segments > 0)[..., None] & (lengths > 0) & lengths.isfinite(), vectors / lengths, 0.0)


class VirtualAdversary:
    def __init__(self, options: TrainOptions, seed: int) -> None:
        self.options, self.seed = options, seed
        self._noise: Tensor | None = None

    def loss(self, rescore: Rescore, clean: Tensor, batch: Batch, size: int) -> Tensor:
        """Each question's KL under the perturbation. `size` is the embeddings'."""
        perturbed = rescore(self.options.vat_eps * self.direction(rescore, clean.detach(), batch, size))
        divergence = kl_divergence(clean.detach(), perturbed)
        if self.options.vat_symmetric:
            divergence = divergence + kl_divergence(perturbed.detach(), clean)
        return divergence

    def direction(self, rescore: Rescore, clean: Tensor, batch: Batch, size: int) -> Tensor:
        """Power iteration towards the direction in which the KL grows fastest."""
        direction = self.random_direction(batch, size)
        for _ in range(self.options.vat_steps):
            probe = (self.options.vat_xi * direction).requires_grad_()
            scores = rescore(probe)
            # The KL's gradient at the scores is q - p. It is tiny for a confident model and only its direction
            # matters, so each question's is scaled to the same length.
            slope = scores.detach().softmax(-1) - clean.softmax(-1)
            # Rounding loses the largest probability's change; it is minus the sum of the others'.
            slope = slope - slope.sum(-1, keepdim=True) * clean.softmax(-1)
            slope = _GRADIENT_SCALE * functional.normalize(slope, dim=-1, eps=1e-30)
            (gradient,) = torch.autograd.grad(scores, probe, slope)
            refined = unit_per_sequence(gradient, batch)
            direction = torch.where(refined.any(-1, keepdim=True), refined, direction)
        return direction

    def random_direction(self, batch: Batch, size: int) -> Tensor:
        """Gaussian noise looked up by each token's key, so it does not depend on where the token is stored."""
        keys = batch["noise_keys"]
        if self._noise is None:
            generator = torch.Generator().manual_seed(self.seed)
            self._noise = torch.randn(2, _NOISE_VECTORS, size, generator=generator).to(keys.device)
        noise = self._noise[0, keys % _NOISE_VECTORS] + self._noise[1, keys // _NOISE_VECTORS % _NOISE_VECTORS]
        return unit_per_sequence(noise, batch)
