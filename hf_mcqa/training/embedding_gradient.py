"""The word embeddings' gradient on a CPU. PyTorch makes a new table for it in each pass, though a batch touches few of
its rows, and the heap keeps growing to find room for so large a block."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn


@contextmanager
def reusing_embedding_gradient(embeddings: nn.Module, args: Any) -> Iterator[None]:
    """Have each pass add its rows to one lasting table."""
    is_plain = args.device.type == "cpu" and args.world_size == 1 and not args.torch_compile
    if not (is_plain and type(embeddings) is nn.Embedding and embeddings.weight.requires_grad):
        yield
        return
    weight, table = embeddings.weight, torch.empty_like(embeddings.weight)

    def attach(_: Tensor) -> None:
        if weight.grad is None:  # Trainer drops it after each step
            weight.grad = table.zero_()

    embeddings.sparse = True
    try:
        with weight.register_hook(attach):
            yield
    finally:
        embeddings.sparse = False
