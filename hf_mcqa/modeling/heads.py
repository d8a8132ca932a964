"""Heads: from a batch to one number a slot. Padded batches go through the stock class, which makes them the oracle."""

from typing import Any

import torch
from torch import Tensor, nn

from hf_mcqa.encoding.batches import Batch
from hf_mcqa.modeling.architectures import Steps, apply_steps
from hf_mcqa.modeling.encoder import EncoderRunner, at_cells

LAST_LAYERS = 4


def native_scores(network: Any, runner: EncoderRunner, batch: Batch) -> Tensor:
    """The architecture's own multiple-choice head."""
    if runner.architecture and "attention_mask" not in batch:
        scores = _pooled_head(runner.architecture.choice_head, network, runner, batch)
    else:
        scores = network(**{name: grid[:, None] for name, grid in runner.inputs(batch).items()}).logits
    return _sum_by_slot(scores.flatten(), batch["sequence_slots"], batch)


def class_scores(network: Any, runner: EncoderRunner, batch: Batch) -> Tensor:
    """The architecture's own classification head. Each read's token is the class that its choice names."""
    if runner.architecture and "attention_mask" not in batch:
        scores = _pooled_head(runner.architecture.text_head, network, runner, batch)
    else:
        scores = network(**runner.inputs(batch)).logits
    slots = batch["read_slots"]
    questions, choices = batch["choice_mask"].shape
    sequences = (slots // choices).clamp(max=questions - 1)
    return _sum_by_slot(scores.flatten(1)[sequences, batch["read_tokens"]], slots, batch)


def last4_scores(scorer: nn.Module, runner: EncoderRunner, batch: Batch) -> Tensor:
    """A linear layer on the first token's vectors from the last four layers."""
    layers = runner.run(batch, output_hidden_states=True).hidden_states[-LAST_LAYERS:]
    vectors = torch.cat([at_cells(layer, batch["anchor_cells"]) for layer in layers], dim=-1)
    with _full_precision(vectors):
        return _sum_by_slot(scorer(_like(scorer, vectors)).flatten(), batch["sequence_slots"], batch)


def choice_mean_scores(scorer: nn.Module, runner: EncoderRunner, batch: Batch) -> Tensor:
    """A linear layer on the mean of the choice's tokens."""
    vectors = runner.vectors(batch, batch["read_cells"]).index_select(0, batch["read_sources"])
    means = _sum_by_slot(vectors * batch["read_weights"][:, None], batch["read_slots"], batch)
    with _full_precision(means):
        return scorer(_like(scorer, means)).squeeze(-1).float()


def masked_lm_scores(network: Any, runner: EncoderRunner, batch: Batch) -> Tensor:
    """The weighted sum of each slot's token logits, or of their log-probabilities if the batch is `normalised`."""
    cells, sources, tokens = batch["read_cells"], batch["read_sources"], batch["read_tokens"]
    normalised = batch.get("normalised", True)
    if runner.architecture and runner.architecture.mlm_transform and "attention_mask" not in batch:
        decoder = network.get_output_embeddings()
        vectors = apply_steps(runner.architecture.mlm_transform, network, runner.vectors(batch, cells))
        # In bf16 a logit near 20 moves in steps of 0.125, so those that are compared are taken in fp32.
        values = (vectors.index_select(0, sources).float() * decoder.weight.index_select(0, tokens).float()).sum(-1)
        if decoder.bias is not None:
            values = values + decoder.bias.index_select(0, tokens)
        logits = decoder(vectors) if normalised else None
    else:
        logits = at_cells(network(**runner.inputs(batch)).logits, cells)
        values = logits[sources, tokens].float()
    if logits is not None and normalised:
        values = values - logits.float().logsumexp(-1).index_select(0, sources)
    return _sum_by_slot(values * batch["read_weights"], batch["read_slots"], batch)


def _pooled_head(steps: Steps, network: Any, runner: EncoderRunner, batch: Batch) -> Tensor:
    anchors = batch["anchor_cells"]
    if runner.architecture and runner.architecture.pools_mean:
        hidden = runner.run(batch).last_hidden_state.flatten(0, 1).float()
        segments = batch["segment_ids"].flatten()
        sums = hidden.new_zeros(len(anchors) + 1, hidden.shape[-1]).index_add(0, segments, hidden)
        counts = hidden.new_zeros(len(anchors) + 1).index_add(0, segments, torch.ones_like(hidden[:, 0]))
        vectors = (sums / counts.clamp(min=1)[:, None])[1:]
    else:
        vectors = runner.vectors(batch, anchors)
    with _full_precision(vectors):
        return apply_steps(steps, network, _like(network.classifier, vectors)[:, None])


def _sum_by_slot(values: Tensor, slots: Tensor, batch: Batch) -> Tensor:
    """[N, ...] to [questions, choices, ...], in fp32."""
    shape = batch["choice_mask"].shape
    sums = torch.zeros(shape.numel() + 1, *values.shape[1:], device=values.device).index_add(0, slots, values.float())
    return sums[:-1].unflatten(0, shape)


def _full_precision(vectors: Tensor) -> torch.autocast:
    """Heads are tiny, and in bf16 their scores would tie."""
    return torch.autocast(vectors.device.type, enabled=False)


def _like(head: nn.Module, vectors: Tensor) -> Tensor:
    return vectors.to(next(head.parameters()).dtype)
