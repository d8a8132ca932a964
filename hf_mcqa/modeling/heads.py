"""What the tasks' heads are made of. Padded batches go through the stock class, which makes them the oracle."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from hf_mcqa.batching.batches import Batch
from hf_mcqa.modeling.architectures import Steps, apply_steps
from hf_mcqa.modeling.encoder import at_cells
from hf_mcqa.modeling.linear import linear

if TYPE_CHECKING:
    from hf_mcqa.modeling.model import ChoiceModel

_DROPOUT = 0.1
# The vocabulary is projected a block at a time: the logits then stay in the cache, and never all exist at once.
_VOCABULARY_BLOCK = 2_048


def linear_head(network: PreTrainedModel, layers: int = 1) -> nn.Module:
    """A new head from the joined vectors of so many layers to one score."""
    layer = nn.Linear(layers * network.config.hidden_size, 1, bias=False)  # softmax ignores a shared bias
    nn.init.normal_(layer.weight, std=0.02 / layers)
    has_dropout = any(isinstance(module, nn.Dropout) and module.p > 0 for module in network.modules())
    return nn.Sequential(nn.Dropout(_DROPOUT if has_dropout else 0.0), layer)


def own_head_scores(model: "ChoiceModel", vectors: Tensor) -> Tensor:
    """`model.scorer` on vectors [..., size], giving [...]."""
    assert model.scorer is not None
    with _full_precision(vectors):
        return model.scorer(vectors.to(next(model.scorer.parameters()).dtype)).squeeze(-1).float()


def mean_of_reads(model: "ChoiceModel", batch: Batch) -> Tensor:
    """The weighted sum of the last hidden states that each choice reads: [questions, choices, hidden]."""
    vectors = model.runner.vectors(batch, batch["read_cells"]).index_select(0, batch["read_sources"])
    return sum_by_slot(vectors * batch["read_weights"][:, None], batch["read_slots"], batch)


def sequence_means(model: "ChoiceModel", batch: Batch) -> Tensor:
    """The mean of each sequence's last hidden states: [sequences, hidden]."""
    hidden = model.runner.run(batch).last_hidden_state.flatten(0, 1).float()
    segments, count = batch["segment_ids"].flatten(), len(batch["anchor_cells"]) + 1
    sums = hidden.new_zeros(count, hidden.shape[-1]).index_add(0, segments, hidden)
    sizes = hidden.new_zeros(count).index_add(0, segments, torch.ones_like(hidden[:, 0]))
    return (sums / sizes.clamp(min=1)[:, None])[1:]  # segment 0 is the padding


def stock_head_outputs(model: "ChoiceModel", steps: Steps, batch: Batch) -> Tensor:
    """The stock class's own head, given as its `steps`, on each sequence of a packed batch: [sequences, outputs]."""
    runner, anchors = model.runner, batch["anchor_cells"]
    if runner.architecture and runner.architecture.pools_mean:
        vectors = sequence_means(model, batch)
    else:
        vectors = runner.vectors(batch, anchors)
    with _full_precision(vectors):
        dtype = next(model.network.classifier.parameters()).dtype
        return apply_steps(steps, model.network, vectors.to(dtype)[:, None]).flatten(1)


def masked_lm_scores(model: "ChoiceModel", batch: Batch) -> Tensor:
    """The weighted sum of each choice's reads: its tokens' logits, or where they are normalised, log-probabilities."""
    network, architecture = model.masked_lm, model.runner.packed_architecture(batch)
    assert network is not None  # torch.compile cannot take a module's truth
    cells, sources, tokens = batch["read_cells"], batch["read_sources"], batch["read_tokens"]
    normalised = batch.get("normalised_sources")
    if architecture and architecture.mlm_transform:
        vectors = apply_steps(architecture.mlm_transform, network, model.runner.vectors(batch, cells))
        values = _logits_of(tokens, vectors.index_select(0, sources), network)
        logits = None if normalised is None else network.get_output_embeddings()(vectors.index_select(0, normalised))
    else:
        logits = at_cells(network(**model.runner.inputs(batch)).logits, cells)
        values = logits[sources, tokens].float()
        logits = None if normalised is None else logits.index_select(0, normalised)
    if logits is not None:
        normalisers = functional.pad(logits.float().logsumexp(-1), (1, 0))
        values = values - normalisers.index_select(0, batch["read_normalisers"])
    return sum_by_slot(values * batch["read_weights"], batch["read_slots"], batch)


def causal_lm_scores(model: "ChoiceModel", batch: Batch) -> Tensor:
    """The weighted sum of the log-probabilities that each choice reads."""
    network, cells, sources, tokens = model.network, batch["read_cells"], batch["read_sources"], batch["read_tokens"]
    if model.runner.packed_architecture(batch):
        vectors, cap = model.runner.vectors(batch, cells), getattr(network.config, "final_logit_softcapping", None)
        values = _soft_capped(_logits_of(tokens, vectors.index_select(0, sources), network), cap)
        blocks = network.get_output_embeddings().weight.split(_VOCABULARY_BLOCK)  # none in the table has a bias
        sums = [_soft_capped(linear(vectors, block).float(), cap).logsumexp(-1) for block in blocks]
        normalisers = torch.stack(sums).logsumexp(0)
    else:
        logits = at_cells(network(**model.runner.inputs(batch)).logits, cells).float()
        values, normalisers = logits[sources, tokens], logits.logsumexp(-1)
    log_probabilities = values - normalisers.index_select(0, sources)
    return sum_by_slot(log_probabilities * batch["read_weights"], batch["read_slots"], batch)


def _soft_capped(logits: Tensor, cap: float | None) -> Tensor:
    return cap * torch.tanh(logits / cap) if cap else logits


def _logits_of(tokens: Tensor, vectors: Tensor, network: PreTrainedModel) -> Tensor:
    """The logit of each token at its own vector, in fp32: in bf16 one near 20 moves in steps of 0.125."""
    decoder, embeddings = network.get_output_embeddings(), network.get_input_embeddings()
    # One dense gradient for the shared table would undo what the embeddings' sparse one saves.
    is_sparse = getattr(embeddings, "sparse", False) and decoder.weight is embeddings.weight
    logits = (vectors.float() * functional.embedding(tokens, decoder.weight, sparse=is_sparse).float()).sum(-1)
    return logits if decoder.bias is None else logits + decoder.bias.index_select(0, tokens)


def sum_by_slot(values: Tensor, slots: Tensor, batch: Batch) -> Tensor:
    """Add up `values` [N, ...] by their choice, as [questions, choices, ...] in fp32."""
    shape = batch["choice_mask"].shape
    sums = torch.zeros(shape.numel() + 1, *values.shape[1:], device=values.device).index_add(0, slots, values.float())
    return sums[:-1].unflatten(0, shape)  # the last is the spare slot


def _full_precision(vectors: Tensor) -> torch.autocast:
    """A context without autocast. Heads are tiny, and in bf16 their scores would tie."""
    return torch.autocast(vectors.device.type, enabled=False)
