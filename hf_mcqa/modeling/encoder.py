"""Running a transformers encoder on our batches."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hf_mcqa.encoding.batches import Batch
from hf_mcqa.errors import ModelError
from hf_mcqa.modeling.architectures import Architecture, embedding_module


class Perturbation:
    """A hook that adds `delta`, [rows, width, size], to the embedding layer's output."""

    def __init__(self, encoder: nn.Module) -> None:
        module, self.width_first = embedding_module(encoder)
        self.delta: Tensor | None = None
        #: The embeddings' size. Configurations name it in many ways, so it is read off a norm's weight, or the table.
        self.size = min(module.parameters(), key=Tensor.dim).shape[-1]
        module.register_forward_hook(self)

    def __call__(self, module: nn.Module, inputs: Any, output: Any) -> Any:
        if self.delta is None:
            return None
        embeddings = output[0] if isinstance(output, tuple) else output
        if self.width_first:
            return embeddings + self.delta.transpose(0, 1)
        # Longformer and BigBird pad their input further.
        embeddings = embeddings + functional.pad(self.delta, (0, 0, 0, embeddings.shape[1] - self.delta.shape[1]))
        return (embeddings, *output[1:]) if isinstance(output, tuple) else embeddings


def _keep_read_cells(module: nn.Module, inputs: Any, keywords: dict[str, Any], output: tuple) -> tuple | None:
    """After the last attention no token affects another, so the rest of that layer runs only where it is read."""
    cells = keywords.get("read_cells")
    return None if cells is None else (at_cells(output[0], cells)[:, None], *output[1:])


def _cast_once(module: nn.Module, inputs: tuple) -> tuple | None:
    """Autocast would make, and keep, a copy each for the query, the key and the value."""
    device = inputs[0].device.type
    return (inputs[0].to(torch.get_autocast_dtype(device)), *inputs[1:]) if torch.is_autocast_enabled(device) else None


def at_cells(grid: Tensor, cells: Tensor) -> Tensor:
    return grid.flatten(0, 1).index_select(0, cells)


class EncoderRunner:
    """Knows how to call one encoder. It is no module: the task model owns the weights."""

    def __init__(self, encoder: Any, architecture: Architecture | None) -> None:
        self.encoder = encoder
        self.architecture = architecture
        self.perturbation = Perturbation(encoder)
        accepted = inspect.signature(encoder.forward).parameters
        self.uses_types = "token_type_ids" in accepted and getattr(encoder.config, "type_vocab_size", 2) > 1
        if architecture and architecture.layers:
            layers = encoder.get_submodule(architecture.layers)
            for layer in layers:
                layer.attention.self.register_forward_pre_hook(_cast_once)
            layers[-1].attention.register_forward_hook(_keep_read_cells, with_kwargs=True)

    def inputs(self, batch: Batch) -> dict[str, Tensor]:
        """What any of this encoder's stock classes take."""
        names = ["input_ids", "attention_mask", *(["token_type_ids"] if self.uses_types else [])]
        return {name: batch[name] for name in names if name in batch}

    def run(self, batch: Batch, **options: Any) -> Any:
        if "attention_mask" in batch:
            return self.encoder(**self.inputs(batch), **options)
        if self.architecture is None:
            raise ModelError(f"{self.encoder.config.model_type} needs padded batches: pass packing=False.")
        segments = batch["segment_ids"]
        allowed = segments[:, :, None] == segments[:, None, :]  # padding sees padding, so no row of scores is empty
        if (branches := batch.get("branch_ids")) is not None:
            asking, asked = branches[:, :, None], branches[:, None, :]
            allowed &= (asking == asked) | (asking == 0) | (asked == 0)
        device = segments.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else self.encoder.dtype
        inputs = self.inputs(batch) | {"position_ids": batch["position_ids"]}
        return self.architecture.run(self.encoder, allowed, dtype, **inputs, **options)

    def vectors(self, batch: Batch, cells: Tensor) -> Tensor:
        """The last hidden states at `cells`: [cells, hidden]."""
        if self.architecture and self.architecture.layers and "attention_mask" not in batch:
            return self.run(batch, read_cells=cells).last_hidden_state[:, 0]
        return at_cells(self.run(batch).last_hidden_state, cells)
