"""From what a user hands the trainer to the model and the collator it trains with. Nothing of theirs is changed."""

import copy
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_mcqa.batching.batches import Batch
from hf_mcqa.batching.collator import Collator
from hf_mcqa.errors import SettingsError
from hf_mcqa.modeling.adapters import add_adapter, merge_adapter
from hf_mcqa.modeling.lora import add_lora
from hf_mcqa.modeling.model import ChoiceModel
from hf_mcqa.modeling.task import MASKED_LM
from hf_mcqa.tasks.borrowing import Loan
from hf_mcqa.tasks.building import load_model, open_source, retask
from hf_mcqa.tasks.collators import UsersCollator
from hf_mcqa.tasks.defaults import model_to_train
from hf_mcqa.training.options import TrainOptions

#: A name, a folder, a stock transformers model, one of ours, or None for the one that the options name.
type GivenModel = str | os.PathLike[str] | PreTrainedModel | None


class Prepared(NamedTuple):
    model: ChoiceModel
    tokenizer: PreTrainedTokenizerBase
    #: Through this, a model in memory gets the trained weights.
    loan: Loan | None


def prepare_model(
    given: GivenModel,
    tokenizer: PreTrainedTokenizerBase | None,
    options: TrainOptions,
    questions: Sequence[Any],
    trains: bool,
    optimizer: torch.optim.Optimizer | None,
    dtype: torch.dtype,
    collator: object = None,
) -> Prepared:
    """If nothing else names a layout, the user's own `collator` does. `dtype` is that of the passes."""
    loan = None
    # A caller's optimizer holds the model's own weights.
    adapts_decoder = optimizer is None if options.use_peft is None else options.use_peft
    decoder_dtype = dtype if adapts_decoder else torch.float32
    if given is None or isinstance(given, str | os.PathLike):
        source = open_source(given or options.model_name_or_path or model_to_train(questions, options), options)
        tokenizer = tokenizer or source.tokenizer()
        if isinstance(collator, UsersCollator) and not (options.layout or source.saved_settings):
            options = options.with_flags(layout=collator.options.layout)
        model = load_model(source, options, questions, trains, decoder_dtype)
    else:
        loan = Loan(given, options, questions, trains, optimizer is not None, decoder_dtype)
        model = loan.model
        tokenizer = tokenizer or open_source(model.name_or_path, options).tokenizer()
    if options.mlm_alpha and model.masked_lm is None:
        masked_lm, _ = open_source(model.name_or_path, options).network(MASKED_LM)
        model.add_mlm_head(masked_lm)
    had_lora = model.has_lora
    if model.is_decoder and adapts_decoder:
        add_adapter(model.network, options.lora_r, options.lora_alpha, options.lora_dropout)
    elif model.is_adapted_decoder and optimizer is None:
        merge_adapter(model.network)
    elif options.use_peft and not had_lora:
        add_lora(model, options.lora_r, options.lora_alpha, options.lora_dropout)
    if model.has_lora != had_lora:
        loan = None  # the caller's model has no place for what is trained
    if options.freeze_embeddings:
        model.network.get_input_embeddings().requires_grad_(False)
    if optimizer is not None:
        _check_optimizer(model, optimizer)
    return Prepared(model, _with_token_types(tokenizer) if model.runner.uses_types else tokenizer, loan)


def prepare_collator(
    model: ChoiceModel, tokenizer: PreTrainedTokenizerBase, given: object, fixed_shapes: bool
) -> Collator:
    """The collator for `model`. If one is `given`, the model's task takes on its settings."""
    if given is None:
        collator = Collator(tokenizer, model.task)
    elif not isinstance(given, UsersCollator):
        raise SettingsError("data_collator must be a DataCollatorForChoices or a DataCollatorForCloze, or be left out.")
    elif given.options.layout != model.task.name:
        raise SettingsError(f"The collator's layout is {given.options.layout}; the model's {model.task.name}.")
    else:
        collator = copy.copy(given)
        collator.task = retask(model, given.options).task
    collator.tokenize = collator.tokenize.remembering()
    packing = collator.batcher.packing and model.packing
    collator.batcher = replace(collator.batcher, packing=packing, fixed_shapes=fixed_shapes)
    return collator


def freeze_unused(model: ChoiceModel, batch: Batch) -> None:
    """Freeze weights that `batch` gives no gradient, such as an unused pooler: DDP would wait for them forever."""
    with torch.random.fork_rng(devices=[]):
        outputs = [model(**batch["mlm"], masked_lm=True)] if "mlm" in batch else []
        outputs += [model(**batch)] if "input_ids" in batch else []
        torch.stack([output.logits.sum() for output in outputs]).sum().backward()
    for parameter in model.parameters():
        parameter.requires_grad_(parameter.grad is not None)
        parameter.grad = None


def _with_token_types(tokenizer: PreTrainedTokenizerBase) -> PreTrainedTokenizerBase:
    """A tokenizer that gives token types. Japanese BERT's omits them, so a stock class would score differently."""
    if "token_type_ids" in tokenizer.model_input_names:
        return tokenizer
    tokenizer = copy.copy(tokenizer)
    tokenizer.model_input_names = [*tokenizer.model_input_names, "token_type_ids"]
    tokenizer.init_kwargs = tokenizer.init_kwargs | {"model_input_names": tokenizer.model_input_names}
    return tokenizer


def _check_optimizer(model: ChoiceModel, optimizer: torch.optim.Optimizer) -> None:
    """Refuse a user's optimizer that would leave untrained a part that we added to their model."""
    held = {parameter for group in optimizer.param_groups for parameter in group["params"]}
    added = [p for name, p in model.named_parameters() if name.startswith("scorer.") or "lora_" in name]
    if held.isdisjoint(model.parameters()) or not held.issuperset(added):
        raise SettingsError(
            "The optimizer does not hold the weights to be trained, some of which are only made by the trainer. Pass "
            "optimizer_cls_and_kwargs, or set trainer.optimizer from trainer.model.parameters()."
        )
