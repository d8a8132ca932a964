"""From what a user hands the trainer to the model and the questions it trains on."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from hf_mcqa.data import Question
from hf_mcqa.data.blanks import has_blank
from hf_mcqa.encoding.collators import Collator
from hf_mcqa.errors import SettingsError
from hf_mcqa.modeling.loading import Checkpoint, adopt
from hf_mcqa.modeling.lora import add_lora
from hf_mcqa.modeling.model import ChoiceModel
from hf_mcqa.modeling.options import ModelOptions, default_model
from hf_mcqa.options import pick
from hf_mcqa.training.options import TrainOptions


def prepare_model(
    model: Any, tokenizer: Any, options: TrainOptions, questions: Sequence[Any]
) -> tuple[ChoiceModel, Any]:
    """`model` is a name, a folder, a stock transformers model, one of ours, or None for the one `options` name."""
    is_name = model is None or isinstance(model, str | os.PathLike)
    name = (model or options.model_name_or_path or default_model(questions)) if is_name else model.name_or_path
    model_options = replace(pick(ModelOptions, options), model_name_or_path=str(name))
    if is_name:
        checkpoint = Checkpoint(model_options)
        layout = options.layout or checkpoint.record.get("layout")
        has_blanks = layout is None and bool(questions) and all(map(has_blank, questions))
        labels = questions[0].choices if layout == "text" and questions else ()
        tokenizer = tokenizer or checkpoint.tokenizer()
        model = checkpoint.model(has_blanks, labels)
    elif not isinstance(model, ChoiceModel):
        model = adopt(model, model_options)
    if options.scoring == "in_context":
        raise SettingsError("in_context takes a second look that only prediction can. Train with left_to_right.")
    if options.mlm_alpha and "masked_lm" not in model.views:
        model.add_mlm_head(Checkpoint(model_options).required_masked_lm("use --mlm_alpha"))
    if options.freeze_embeddings:
        model.network.get_input_embeddings().requires_grad_(False)
    if options.use_peft and "peft" not in model.views:
        add_lora(model, options.lora_r, options.lora_alpha, options.lora_dropout)
    tokenizer = tokenizer or Checkpoint(model_options).tokenizer()
    if model.runner.uses_types and "token_type_ids" not in tokenizer.model_input_names:
        # Japanese BERT's tokenizer omits them unless asked, and a stock class would then score differently.
        tokenizer.model_input_names = tokenizer.init_kwargs["model_input_names"] = [
            *tokenizer.model_input_names,
            "token_type_ids",
        ]
    return model, tokenizer


def adopt_collator(model: ChoiceModel, collator: Any) -> None:
    """Make the model record what the user's own collator does, so that prediction does the same."""
    if not isinstance(collator, Collator):
        raise SettingsError("data_collator must be a DataCollatorForChoices or a DataCollatorForCloze, or be left out.")
    if collator.settings.layout != model.settings.layout:
        raise SettingsError(
            f"The collator's layout is {collator.settings.layout}; the model's {model.settings.layout}."
        )
    collator.batcher.packing &= model.packing
    model.settings = replace(model.settings, **{k: v for k, v in vars(collator.settings).items() if v is not None})


def check_classes(model: ChoiceModel, questions: Sequence[Question]) -> None:
    """A classifier's outputs have a fixed meaning, so its questions must all list the same choices."""
    if model.settings.layout == "text" and len({question.choices for question in questions}) > 1:
        raise SettingsError("The text layout needs the same choices, in the same order, in every question.")


def freeze_unused(model: ChoiceModel, batch: dict[str, Any]) -> None:
    """Freeze weights that `batch` gives no gradient, such as an unused pooler: DDP would wait for them forever."""
    with torch.random.fork_rng(devices=[]):
        outputs = [model(**batch["mlm"], masked_lm=True)] if "mlm" in batch else []
        outputs += [model(**batch)] if "input_ids" in batch else []
        torch.stack([output.logits.sum() for output in outputs]).sum().backward()
    for parameter in model.parameters():
        parameter.requires_grad_(parameter.grad is not None)
        parameter.grad = None
