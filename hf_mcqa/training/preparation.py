"""From what a user hands the trainer to the model and the collator it trains with. Nothing of theirs is changed."""

import copy
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from hf_mcqa.data.blanks import has_blank
from hf_mcqa.encoding.choices import TextLayout
from hf_mcqa.encoding.collators import Collator, collator_for
from hf_mcqa.errors import SettingsError
from hf_mcqa.modeling.borrowing import Loan
from hf_mcqa.modeling.loading import Checkpoint
from hf_mcqa.modeling.lora import add_lora
from hf_mcqa.modeling.model import ChoiceModel
from hf_mcqa.modeling.options import ModelOptions, default_model
from hf_mcqa.options import pick
from hf_mcqa.training.options import TrainOptions


def prepare_model(
    given: Any, tokenizer: Any, options: TrainOptions, questions: Sequence[Any], trains: bool, has_optimizer: bool
) -> tuple[ChoiceModel, Any, Loan | None]:
    """The model, its tokenizer, and the loan through which a model in memory gets the trained weights.

    `given` is a name, a folder, a stock transformers model, one of ours, or None for the one that `options` name.
    """
    is_name = given is None or isinstance(given, str | os.PathLike)
    name = given or options.model_name_or_path or default_model(questions) if is_name else _name_of(given)
    model_options = replace(pick(ModelOptions, options), model_name_or_path=str(name))
    loan = None
    if is_name:
        checkpoint = Checkpoint(model_options)
        layout = options.layout or checkpoint.record.get("layout")
        has_blanks = layout is None and bool(questions) and all(map(has_blank, questions))
        classes = questions[0].choices if layout == "text" and questions and trains else ()
        tokenizer = tokenizer or checkpoint.tokenizer()
        model = checkpoint.model(has_blanks, classes)
    else:
        loan = Loan(given, model_options, same_parameters=has_optimizer)
        model = loan.model
    if model.settings.layout == "text" and questions:
        model.name_classes(questions[0].choices, may_rename=trains)
    if options.scoring == "in_context":
        raise SettingsError("in_context takes a second look that only prediction can. Train with left_to_right.")
    if options.mlm_alpha and "masked_lm" not in model.views:
        model.add_mlm_head(Checkpoint(model_options).required_masked_lm("use --mlm_alpha"))
    if options.freeze_embeddings:
        model.network.get_input_embeddings().requires_grad_(False)
    if options.use_peft and "peft" not in model.views:
        add_lora(model, options.lora_r, options.lora_alpha, options.lora_dropout)
        loan = None  # the adapter is all that is trained, and the caller's model has no place for it
    tokenizer = tokenizer or Checkpoint(model_options).tokenizer()
    return model, _with_token_types(tokenizer) if model.runner.uses_types else tokenizer, loan


def _name_of(model: Any) -> str:
    return getattr(model, "name_or_path", "")


def _with_token_types(tokenizer: Any) -> Any:
    """Japanese BERT's tokenizer omits them unless asked, and a stock class would then score differently."""
    if "token_type_ids" in tokenizer.model_input_names:
        return tokenizer
    tokenizer = copy.copy(tokenizer)
    tokenizer.model_input_names = [*tokenizer.model_input_names, "token_type_ids"]
    tokenizer.init_kwargs = tokenizer.init_kwargs | {"model_input_names": tokenizer.model_input_names}
    return tokenizer


def prepare_collator(model: ChoiceModel, tokenizer: Any, given: Any, fixed_shapes: bool) -> Collator:
    """The collator for `model`. If one is `given`, the model records what it does, so that prediction does the same."""
    if given is None:
        collator = collator_for(tokenizer, model.settings, model.packing, model.classes)
    elif not isinstance(given, Collator):
        raise SettingsError("data_collator must be a DataCollatorForChoices or a DataCollatorForCloze, or be left out.")
    elif given.settings.layout != model.settings.layout:
        raise SettingsError(f"The collator's layout is {given.settings.layout}; the model's {model.settings.layout}.")
    else:
        collator = copy.copy(given)
        model.settings = replace(model.settings, **{k: v for k, v in vars(given.settings).items() if v is not None})
        if isinstance(given.layout, TextLayout):
            collator.layout = TextLayout(given.tokenize, given.layout.max_length, model.classes)
    packing = collator.batcher.packing and model.packing
    collator.batcher = replace(collator.batcher, packing=packing, fixed_shapes=fixed_shapes)
    return collator


def check_optimizer(model: ChoiceModel, optimizer: torch.optim.Optimizer) -> None:
    """Refuse a user's optimizer that would leave untrained a part that we added to their model."""
    held = {parameter for group in optimizer.param_groups for parameter in group["params"]}
    added = [p for name, p in model.named_parameters() if name.startswith("scorer.") or "lora_" in name]
    if held.isdisjoint(model.parameters()) or not held.issuperset(added):
        raise SettingsError(
            "The optimizer does not hold the weights to be trained, some of which are only made by the trainer. Pass "
            "optimizer_cls_and_kwargs, or set trainer.optimizer from trainer.model.parameters()."
        )


def freeze_unused(model: ChoiceModel, batch: dict[str, Any]) -> None:
    """Freeze weights that `batch` gives no gradient, such as an unused pooler: DDP would wait for them forever."""
    with torch.random.fork_rng(devices=[]):
        outputs = [model(**batch["mlm"], masked_lm=True)] if "mlm" in batch else []
        outputs += [model(**batch)] if "input_ids" in batch else []
        torch.stack([output.logits.sum() for output in outputs]).sum().backward()
    for parameter in model.parameters():
        parameter.requires_grad_(parameter.grad is not None)
        parameter.grad = None
