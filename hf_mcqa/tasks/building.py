"""Choosing a model's task, once, and building the model for it."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from hf_mcqa.errors import SettingsError
from hf_mcqa.modeling.architectures import position_offset
from hf_mcqa.modeling.model import ChoiceModel
from hf_mcqa.modeling.source import ModelSource, NoMaskedLmHead
from hf_mcqa.modeling.task import Task
from hf_mcqa.tasks import DEFAULT_TASKS, task_class
from hf_mcqa.tasks.options import ModelOptions, TaskOptions

logger = logging.getLogger(__name__)


def open_source(name: object, options: ModelOptions) -> ModelSource:
    return ModelSource(str(name), options.model_revision, options.trust_remote_code)


def load_model(
    source: ModelSource,
    options: ModelOptions,
    questions: Sequence[Any] | None = None,
    trains: bool = False,
    decoder_dtype: torch.dtype = torch.float32,
) -> ChoiceModel:
    """The model for the task that `options` name, else the one that it saved, else the best that it can do."""
    *preferred, last = task_classes(source, options)
    for kind in preferred:
        try:
            return load_for(resolve_task(kind, options, {}), source, options, questions, trains, decoder_dtype)
        except NoMaskedLmHead:
            logger.info("%s has no masked-LM head, which the %s layout would start from.", source.name, kind.name)
    task = resolve_task(last, options, source.saved_settings)
    return load_for(task, source, options, questions, trains, decoder_dtype)


def task_classes(source: ModelSource, options: TaskOptions) -> list[type[Task]]:
    """The tasks that come into question, the best first."""
    if name := options.layout or source.saved_settings.get("layout"):
        return [task_class(name)]
    defaults = list(map(task_class, DEFAULT_TASKS))
    flags = {name for name, value in options.task_settings().items() if value}
    return [kind for kind in defaults if kind.suits(source.config, flags)] or defaults[:1]  # which says what is wrong


def resolve_task(kind: type[Task], options: TaskOptions, saved: Mapping[str, Any]) -> Task:
    """A task with the settings that were asked for, else those that the model saved for it, else its defaults."""
    is_saved = saved.get("layout") == kind.name
    settings = {spec.name: saved[spec.name] for spec in fields(kind) if is_saved and spec.name in saved}
    return kind(**settings | _applicable(kind, options))


def load_for(
    task: Task,
    source: ModelSource,
    options: ModelOptions,
    questions: Sequence[Any] | None = None,
    trains: bool = False,
    decoder_dtype: torch.dtype = torch.float32,
) -> ChoiceModel:
    """The model for this very `task`."""
    task = task.fit(source.config, questions or (), trains)
    task = task.gather(options, source.name, questions if questions and trains else ())
    network, untrained = source.network(task.stock_class, decoder_dtype, **task.config_entries())
    model = ChoiceModel(network, within_positions(task, network, options), options.packing)
    model.untrained = untrained if model.scorer is None else {"scorer"}
    if model.is_decoder:
        model.base = source.base()
    if task.has_head_of(source.saved_settings):
        if model.scorer:
            load_own_head(model, source.own_heads())
        model.recall(source.saved_settings)
    return model


def load_own_head(model: ChoiceModel, weights: Mapping[str, Tensor]) -> None:
    missing = model.load_state_dict(weights, strict=False).missing_keys
    if not any(name.startswith("scorer.") for name in missing):
        model.untrained.discard("scorer")


def retask(model: ChoiceModel, options: TaskOptions) -> ChoiceModel:
    """`model`, with those of its task's settings changed that `options` give. Its head must stay the same."""
    task = replace(model.task, **_applicable(type(model.task), options))
    if options.layout not in (None, task.name) or not task.has_head_of(model.task.saved_settings()):
        raise SettingsError(f"This model is built for the {task.name} layout and its head. Drop --layout or --pooling.")
    task = task.gather(options, model.name_or_path, ())
    model.task = within_positions(task, model.network, options)
    return model


def within_positions(task: Task, network: PreTrainedModel, options: TaskOptions) -> Task:
    """`task` with a length that the network can take."""
    positions = getattr(network.config.get_text_config(), "max_position_embeddings", None) or -1
    limit = positions - position_offset(network.base_model) if positions > 0 else task.max_seq_length
    if options.max_seq_length and task.max_seq_length > limit:
        raise SettingsError(
            f"--max_seq_length is {task.max_seq_length}, but {network.name_or_path} takes {limit} tokens at most."
        )
    return replace(task, max_seq_length=min(task.max_seq_length, limit))


def _applicable(kind: type[Task], options: TaskOptions) -> dict[str, Any]:
    """The settings that `options` give. One that the task does not have is a mistake."""
    names = {spec.name for spec in fields(kind)}
    for name, value in options.task_settings().items():
        if value and name not in names:
            raise SettingsError(f"--{name} does not apply to the {kind.name} layout. Drop it, or choose another one.")
    return {name: value for name, value in options.task_settings().items() if name in names}
