"""Virtual adversarial training (Miyato et al. 2018): answers should not change under a small, worst-case nudge."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor
from torch._functorch import config as compiler_config
from torch.nn import functional

from hf_mcqa.batching.batches import Batch
from hf_mcqa.modeling.encoder import Perturbation
from hf_mcqa.training.losses import kl_divergence
from hf_mcqa.training.options import TrainOptions

#: The batch's scores with a perturbation [rows, width, size] on its embeddings, under the clean pass's dropout masks.
Rescore = Callable[[Tensor], Tensor]
_NOISE_VECTORS = 1_024
# Large enough that fp16 gradients do not underflow on their way back, small enough that they do not overflow.
_GRADIENT_SCALE = 64.0
# So much of the last direction is kept, which is all that a sequence with no gradient has.
_TRACE = 1e-12
# On the relative scale, --vat_eps 1 is this share of the length of a sequence's embeddings.
_SHARE = 0.02


def sequence_lengths(norms: Tensor, batch: Batch) -> Tensor:
    """From the length of each token's vector, [rows, width], to that of its whole sequence, [rows, width, 1]."""
    segments = batch["segment_ids"]
    squares = norms[:, : segments.shape[1]].square().flatten()
    totals = squares.new_zeros(len(batch["anchor_cells"]) + 1).index_add(0, segments.flatten(), squares)
    return totals.sqrt()[segments][..., None]


def unit_per_sequence(vectors: Tensor, batch: Batch) -> Tensor:
    """Scale to length 1 in each sequence and 0 on padding. A sequence with no finite, non-zero length becomes 0."""
    lengths = sequence_lengths(torch.linalg.vector_norm(vectors, dim=-1, dtype=torch.float32), batch)
    is_token = (batch["segment_ids"] > 0)[..., None]
    return torch.where(is_token & (lengths > 0) & lengths.isfinite(), vectors / lengths, 0.0)


def limit_direction(clean: Tensor, origin: Tensor, batch: Batch) -> Tensor:
    """One step of power iteration as the probe's length goes to 0, which needs no forward pass of its own.

    Such a probe only moves the scores by a small random amount, and the way back to the embeddings is the clean pass's.
    So that amount is drawn directly.
    """
    answers = clean.detach().softmax(-1)
    slope = _rescaled(answers * batch["score_noise"], answers)
    return unit_per_sequence(torch.autograd.grad(clean, origin, slope, retain_graph=True)[0], batch)


def _rescaled(change: Tensor, answers: Tensor) -> Tensor:
    """The KL's gradient at the scores, which is the `change` in the answers' probabilities, at one length for every
    question. It is tiny for a confident model, and only its direction matters."""
    # Changes add up to 0. Rounding loses the largest probability's, so it is found from the others.
    change = change - change.sum(-1, keepdim=True) * answers
    return _GRADIENT_SCALE * functional.normalize(change, dim=-1, eps=1e-30)


class VirtualAdversary:
    """Perturbs through `hook`, the model's own."""

    def __init__(self, options: TrainOptions, seed: int, hook: Perturbation) -> None:
        self.options, self.seed, self.hook = options, seed, hook
        hook.keeps_norms = options.uses_vat and options.vat_is_relative
        self._noise: Tensor | None = None

    def keeping_graphs(self) -> AbstractContextManager:
        """A context in which compiled code keeps its activations: without a probe, the clean pass goes back twice."""
        return compiler_config.patch(donated_buffer=False) if self.options.vat_skips_probe else nullcontext()

    def origin(self, batch: Batch) -> Tensor | None:
        """A perturbation of zero for the clean pass, if the direction is to be read off that pass."""
        if not self.options.vat_skips_probe:
            return None
        tokens = batch["input_ids"]
        return torch.zeros(*tokens.shape, self.hook.size, device=tokens.device, requires_grad=True)

    def loss(self, rescore: Rescore, clean: Tensor, origin: Tensor | None, batch: Batch) -> Tensor:
        """Each question's KL under the perturbation. The clean pass must be the model's last."""
        perturbed = rescore(self.length(batch) * self.direction(rescore, clean, origin, batch))
        divergence = kl_divergence(clean.detach(), perturbed)
        if self.options.vat_symmetric:
            divergence = divergence + kl_divergence(perturbed.detach(), clean)
        return divergence

    def length(self, batch: Batch) -> Tensor | float:
        """The length of each sequence's perturbation."""
        if not self.options.vat_is_relative:
            return self.options.vat_eps
        return self.options.vat_eps * _SHARE * sequence_lengths(self.hook.norms, batch)

    def direction(self, rescore: Rescore, clean: Tensor, origin: Tensor | None, batch: Batch) -> Tensor:
        """Power iteration towards the direction in which the KL grows fastest."""
        if origin is not None:
            return limit_direction(clean, origin, batch)
        direction, answers = self.random_direction(batch), clean.detach().softmax(-1)
        for _ in range(self.options.vat_steps):
            probe = (self.options.probe_length * direction).requires_grad_()
            scores = rescore(probe)
            slope = _rescaled(scores.detach().softmax(-1) - answers, answers)
            refined = unit_per_sequence(torch.autograd.grad(scores, probe, slope)[0], batch)
            direction = unit_per_sequence(refined + _TRACE * direction, batch)
        return direction

    def random_direction(self, batch: Batch) -> Tensor:
        """Gaussian noise looked up by each token's key, so it does not depend on where the token is stored."""
        keys = batch["noise_keys"]
        if self._noise is None:
            generator = torch.Generator().manual_seed(self.seed)
            self._noise = torch.randn(2, _NOISE_VECTORS, self.hook.size, generator=generator).to(keys.device)
        noise = self._noise[0, keys % _NOISE_VECTORS] + self._noise[1, keys // _NOISE_VECTORS % _NOISE_VECTORS]
        return unit_per_sequence(noise, batch)
