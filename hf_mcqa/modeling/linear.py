"""Faster linear layers, most of them through oneDNN on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

_CAPABILITY = torch.backends.cpu.get_cpu_capability()
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and _CAPABILITY.startswith("AVX")
_HAS_AVX512 = _CAPABILITY == "AVX512"
# XLA's older torch cannot tell.
_IS_AMD = hasattr(torch.cpu, "get_capabilities") and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
#: A backward pass is only known to gain on AMD's processors with AVX-512. On those without, it loses.
_TRAINS_FASTER = _IS_AMD and _HAS_AVX512
#: Without AVX-512, oneDNN is ahead only up to about so many rows.
_FEW_ROWS = 256


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, which in fp32 calls MKL; or oneDNN, where that is faster."""
    is_plain = input.is_cpu and input.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if _HAS_ONEDNN and is_plain and not torch.compiler.is_compiling():
        if not torch.is_grad_enabled() and (_HAS_AVX512 or input.shape[:-1].numel() <= _FEW_ROWS):
            return _product(input, weight, bias)
        if torch.is_grad_enabled() and _TRAINS_FASTER:
            stand_in = _ToWeights.apply(input.detach(), weight, bias)
            return _ToInput.apply(input, weight.detach(), None if bias is None else bias.detach(), stand_in)
    return functional.linear(input, weight, bias)


def _product(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")


class _ToInput(torch.autograd.Function):
    """The product, and its gradient for the input. That for the weights is a node of its own, which autograd leaves out
    when VAT asks only for the embeddings'."""

    @staticmethod
    def forward(context: Any, input: Tensor, weight: Tensor, bias: Tensor | None, stand_in: Tensor) -> Tensor:
        context.save_for_backward(weight)
        return _product(input, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (weight,) = context.saved_tensors
        return _product(gradient, weight.T) if context.needs_input_grad[0] else None, None, None, gradient


class _ToWeights(torch.autograd.Function):
    """Gives a stand-in for the product that takes no memory, and turns its gradient into the weights'."""

    @staticmethod
    def forward(context: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(input if weight.requires_grad else None)
        return input.new_zeros(()).expand(*input.shape[:-1], len(weight))

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (input,), (_, for_weight, for_bias) = context.saved_tensors, context.needs_input_grad
        rows = gradient.reshape(-1, gradient.shape[-1])
        of_weight = _product(rows.T, input.reshape(len(rows), -1).T) if for_weight else None
        return None, of_weight, rows.sum(0) if for_bias else None


class OneDnnLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class OneDnnConv1D(Conv1D):
    """GPT-2's linear layer, whose weight is stored transposed."""

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight.T, self.bias)


class CastOnceLinear(nn.Linear):
    """The projection onto the vocabulary, for answering. Many questions never need it, so it is cast on first use."""

    _cast: Tensor | None = None

    def forward(self, input: Tensor) -> Tensor:
        if not torch.is_autocast_enabled(input.device.type):
            return linear(input, self.weight, self.bias)
        if self._cast is None:
            self._cast = self.weight.to(torch.get_autocast_dtype(input.device.type))
        return functional.linear(input, self._cast, self.bias)


class PrepackedLinear(nn.Module):
    """A bf16 linear layer for inference, with its weight stored once in the layout that oneDNN computes in."""

    def __init__(self, linear: nn.Linear, rows: int) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach().bfloat16(), rows)
        self.bias = linear.bias

    @property
    def weight(self) -> Tensor:
        return self.packed.to_dense()

    def forward(self, input: Tensor) -> Tensor:
        return _product(input.bfloat16(), self.packed, self.bias)
