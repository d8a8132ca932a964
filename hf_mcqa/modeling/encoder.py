"""Running a transformers encoder on our batches."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from hf_mcqa.batching.batches import Batch
from hf_mcqa.batching.examples import Tokens
from hf_mcqa.errors import ModelError
from hf_mcqa.modeling.architectures import Architecture, embedding_module, find_architecture


class Perturbation:
    """A hook that adds `delta`, [rows, width, size], to the embedding layer's output."""

    def __init__(self, encoder: PreTrainedModel) -> None:
        module, self.width_first = embedding_module(encoder)
        self.delta: Tensor | None = None
        #: Whether to keep each pass's `norms`: the length of every token's embedding, [rows, width or more].
        self.keeps_norms = False
        self.norms = torch.zeros(0)
        #: The embeddings' size. Configurations name it in many ways, so it is read off a norm's weight, or the table.
        self.size = min(module.parameters(), key=Tensor.dim).shape[-1]
        module.register_forward_hook(self)

    def __call__(self, module: nn.Module, inputs: Any, output: Any) -> Any:
        embeddings = output[0] if isinstance(output, tuple) else output  # I-BERT's come with a scale
        if self.keeps_norms:
            norms = torch.linalg.vector_norm(embeddings.detach(), dim=-1, dtype=torch.float32)
            self.norms = norms.T if self.width_first else norms
        if self.delta is None:
            return None
        delta = self.delta.to(embeddings.dtype)
        if self.width_first:
            return embeddings + delta.transpose(0, 1)
        further_padding = embeddings.shape[1] - delta.shape[1]  # Longformer's, up to its window
        embeddings = embeddings + functional.pad(delta, (0, 0, 0, further_padding))
        return (embeddings, *output[1:]) if isinstance(output, tuple) else embeddings


def at_cells(grid: Tensor, cells: Tensor) -> Tensor:
    """The entries of [rows, width, ...] at these cells."""
    return grid.flatten(0, 1).index_select(0, cells)


class EncoderRunner:
    """Knows how to call one encoder. It is no module: the task's model owns the weights."""

    def __init__(self, encoder: PreTrainedModel, may_attend: Callable[[Batch], Tensor]) -> None:
        self.encoder, self._may_attend = encoder, may_attend
        self.architecture = find_architecture(encoder.config)
        self.perturbation = Perturbation(encoder)
        accepted = inspect.signature(encoder.forward).parameters
        self.uses_types = "token_type_ids" in accepted and getattr(encoder.config, "type_vocab_size", 2) > 1
        #: Whether the last layer takes `read_cells`, and computes only those. See `speedups`.
        self.narrows_last_layer = False

    def packed_architecture(self, batch: Batch) -> Architecture | None:
        """The architecture, if `batch` is packed. A plainly padded one is for the stock class."""
        return None if "attention_mask" in batch else self.architecture

    def inputs(self, batch: Batch) -> dict[str, Any]:
        """What any of this encoder's stock classes take."""
        names = ["input_ids", "attention_mask", *(["token_type_ids"] if self.uses_types else [])]
        return {name: batch[name] for name in names if name in batch}

    def run(self, batch: Batch, **options: Any) -> Any:
        """The encoder's output."""
        if "attention_mask" in batch:
            return self.encoder(**self.inputs(batch), **options)
        if self.architecture is None:
            raise ModelError(f"{self.encoder.config.model_type} needs padded batches: pass packing=False.")
        device = batch["input_ids"].device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else self.encoder.dtype
        inputs = self.inputs(batch) | {"position_ids": batch["position_ids"]}
        if self.architecture.asks_for_trees:
            inputs["has_trees"] = "branch_ids" in batch
        return self.architecture.run(self.encoder, self._may_attend(batch), dtype, **inputs, **options)

    def vectors(self, batch: Batch, cells: Tensor) -> Tensor:
        """The last hidden states at `cells`: [cells, hidden]."""
        if self.narrows_last_layer and self.packed_architecture(batch):
            return self.run(batch, read_cells=cells).last_hidden_state[:, 0]
        return at_cells(self.run(batch).last_hidden_state, cells)

    def pooled_positions(self, tokens: Tokens) -> list[int]:
        """The positions of a sequence that the stock heads read."""
        reads_all = self.architecture and self.architecture.pools_mean
        return list(range(len(tokens.ids))) if reads_all else [tokens.anchor]
