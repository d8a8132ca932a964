"""Attention from where a score is read, raw and weighted by the norm of what is attended to (Kobayashi et al. 2020)."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from hf_mcqa.batching.batches import Batcher
from hf_mcqa.batching.examples import Example
from hf_mcqa.errors import ModelError
from hf_mcqa.modeling.model import ChoiceModel
from hf_mcqa.modeling.task import View


class Layer(NamedTuple):
    weights: Tensor  #: [rows, heads, from, to]
    values: Tensor | None  #: [rows, width, heads, size]
    projection: Tensor | None  #: [hidden, heads, size]; head h's f(x) is projection[:, h] @ values[..., h, :]


def trace_layers(model: ChoiceModel, batch: dict[str, Tensor]) -> list[Layer]:
    with torch.no_grad(), _recording(model) as (values, projections):
        attentions = model.runner.run(batch, output_attentions=True).get("attentions")  # a recurrent model has none
    width = batch["input_ids"].shape[1]
    if not attentions or any(weights.shape[-2:] != (width, width) for weights in attentions):
        raise ModelError(f"{model.config.model_type} does not have one attention weight for each pair of tokens.")
    if not values:
        return [Layer(weights, None, None) for weights in attentions]
    heads = attentions[0].shape[1]
    layers = []
    for weights, value, projection in zip(attentions, values, projections, strict=True):
        # ModernBERT's and GPT-2's one projection gives query, key and value, in that order.
        value = value[..., -projection.shape[1] :].unflatten(-1, (-1, projection.shape[1] // heads))
        value = value.repeat_interleave(heads // value.shape[2], dim=2)  # several heads may share their values
        layers.append(Layer(weights, value, projection.unflatten(1, (heads, -1))))
    return layers


def value_norms(layer: Layer) -> Tensor:
    """‖f(x)‖ for each head and token, [rows, heads, width], without forming f(x) itself."""
    assert layer.values is not None and layer.projection is not None
    with torch.autocast(layer.values.device.type, enabled=False):
        values, projection = layer.values.float().transpose(1, 2), layer.projection.float().transpose(0, 1)
        return ((values @ (projection.mT @ projection)) * values).sum(-1).clamp(min=0).sqrt()


def attention_maps(model: ChoiceModel, views: Sequence[View], pad_id: int) -> list[Tensor]:
    """For each view, [kinds, layers, heads, tokens]: raw, then norm-weighted where the architecture is known."""
    batch = Batcher(pad_id, packing=False)([Example([view.tokens], [], 1) for view in views])
    batch = {name: tensor.to(model.device) for name, tensor in batch.items()}
    sources = torch.zeros(batch["input_ids"].shape)
    for row, view in zip(sources, views, strict=True):
        row[view.sources] = 1 / len(view.sources)
    layers = trace_layers(model, batch)
    raw = torch.stack([(layer.weights * sources.to(model.device)[:, None, :, None]).sum(2) for layer in layers], dim=1)
    kinds = [raw] if layers[0].values is None else [raw, raw * torch.stack(list(map(value_norms, layers)), dim=1)]
    maps = torch.stack(kinds, dim=1).float().cpu()
    return [row[..., : len(view.tokens.ids)] for row, view in zip(maps, views, strict=True)]


@contextmanager
def _recording(model: ChoiceModel) -> Iterator[tuple[list[Tensor], list[Tensor]]]:
    """Each layer's values and output projection, in the order they run; ALBERT runs one module many times."""
    values: list[Tensor] = []
    projections: list[Tensor] = []
    architecture = model.runner.architecture

    def note_value(module: Any, inputs: Any, output: Tensor) -> None:
        values.append(output)

    def note_projection(module: Any, inputs: Any, output: Tensor) -> None:
        adapters = getattr(module, "active_adapters", ())
        weight = module.weight + sum(module.get_delta_weight(adapter) for adapter in adapters)
        projections.append(weight.T if isinstance(getattr(module, "base_layer", module), Conv1D) else weight)

    with ExitStack() as hooks:
        hooks.callback(model.network.set_attn_implementation, model.config._attn_implementation)
        model.network.set_attn_implementation("eager")  # the others do not return their weights
        for name, module in model.network.base_model.named_modules():
            if architecture and name.endswith(architecture.value):
                hooks.enter_context(module.register_forward_hook(note_value))
            elif architecture and name.endswith(architecture.attention_output):
                hooks.enter_context(module.register_forward_hook(note_projection))
        yield values, projections
