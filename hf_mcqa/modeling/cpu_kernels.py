"""Layers for CPUs, where PyTorch draws dropout masks one number at a time and rearranges weights on every call."""

import math
import os
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask

from hf_mcqa.modeling.devices import has_native_bf16

_KERNELS_KEPT = 64
_ATTENTION = "hf_mcqa"
_POOL_STEP, _FEWEST_WINDOWS = 2**22, 2**21
_pools: dict[tuple[float, torch.dtype], Tensor] = {}
# Without gradients, the fused kernel wins once the scores no longer fit in the cache.
_WIDEST_UNFUSED = 192


def keep_mask(like: Tensor, p: float) -> Tensor:
    """Ones and zeros, the zeros with probability `p`: a window into a pool of independent draws, at a place that the
    global generator picks. So a mask takes neither time to draw nor memory to keep."""
    count = like.numel()
    places = max(_POOL_STEP - count, _FEWEST_WINDOWS)
    start = int(torch.randint(places, ()))
    return _pool(places + count, p, like.dtype)[start : start + count].view(like.shape)


def free_dropout_pools() -> None:
    _pools.clear()


def _pool(size: int, p: float, dtype: torch.dtype) -> Tensor:
    """At least `size` draws. A longer pool starts with the shorter one, so no mask depends on those before it."""
    pool = _pools.get((p, dtype))
    if pool is None or len(pool) < size:
        rng = np.random.default_rng(_POOL_STEP)
        pool = torch.empty(math.ceil(size / _POOL_STEP) * _POOL_STEP, dtype=dtype)
        for part in pool.split(_POOL_STEP):
            part.copy_(torch.from_numpy(rng.random(_POOL_STEP, dtype=np.float32) >= p))
        _pools[p, dtype] = pool
    return pool


class QuickDropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and input.is_cpu and 0 < self.p < 0.999) or torch.compiler.is_compiling():
            return super().forward(input)
        return (input * keep_mask(input, self.p)).mul_(1 / (1 - self.p))


class FrozenLinear(nn.Module):
    """A bf16 linear layer for inference, with its weight stored once in the layout that oneDNN computes in."""

    def __init__(self, linear: nn.Linear, rows: int) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach().bfloat16(), rows)
        self.bias = linear.bias

    @property
    def weight(self) -> Tensor:
        return self.packed.to_dense()

    def forward(self, input: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(input.bfloat16(), self.packed, self.bias, "none", [], "")


def attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, Tensor | None]:
    """Plain matrix products on a CPU, SDPA elsewhere. Inputs are [rows, heads, width, size]."""
    fused_wins = not torch.is_grad_enabled() and (query.shape[2] > _WIDEST_UNFUSED or value.dtype == torch.float32)
    if not query.is_cpu or torch.compiler.is_compiling() or (fused_wins and not module.training):
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    scores = (query * (options.get("scaling") or query.shape[-1] ** -0.5)) @ key.transpose(2, 3)
    if attention_mask is not None:
        scores += attention_mask
    # In bf16, softmax is several times slower on rows that do not fill whole vectors.
    weights = functional.softmax(scores, dim=-1, dtype=torch.float32).to(value.dtype)
    p = options.get("dropout", 0.0)
    mixed = ((weights * keep_mask(weights, p)) @ value).mul_(1 / (1 - p)) if p else weights @ value
    return mixed.transpose(1, 2).contiguous(), None


@cache
def limit_kernel_caches() -> None:
    """Have oneDNN keep the kernels of few shapes. Packed batches seldom repeat one, and 1,024 of them take 900 MB.

    The limit can only be given through the environment, which each cache reads once, when it is first used.
    """
    names = [name for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY") if name not in os.environ]
    os.environ.update(dict.fromkeys(names, str(_KERNELS_KEPT)))
    try:
        square = torch.zeros(64, 64, dtype=torch.bfloat16)
        functional.gelu(square @ square)
        if torch.backends.mkldnn.is_available() and has_native_bf16(square.device):
            FrozenLinear(nn.utils.skip_init(nn.Linear, 64, 64, bias=False), rows=64)(square)
    finally:
        for name in names:
            del os.environ[name]


def use_quick_kernels(network: Any, pluggable_attention: bool) -> None:
    for module in network.modules():
        if type(module) is nn.Dropout:
            module.__class__ = QuickDropout
    if pluggable_attention:
        AttentionInterface.register(_ATTENTION, attention)
        AttentionMaskInterface.register(_ATTENTION, eager_mask)  # or padded batches would get no mask
        network.set_attn_implementation(_ATTENTION)
