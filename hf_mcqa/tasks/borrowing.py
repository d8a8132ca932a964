"""A model that the caller holds in memory. We hook, cast and freeze a copy; theirs only ever gets trained weights."""

import copy
import logging
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from hf_mcqa.errors import ModelError, SettingsError
from hf_mcqa.modeling.adapters import Base, adapter_settings
from hf_mcqa.modeling.decoders import is_decoder, set_precision
from hf_mcqa.modeling.model import ChoiceModel
from hf_mcqa.modeling.task import BARE_ENCODER, CAUSAL_LM, Task
from hf_mcqa.runs.model_folder import read_saved_settings
from hf_mcqa.tasks import TASKS, task_class
from hf_mcqa.tasks.building import load_own_head, open_source, resolve_task, retask, within_positions
from hf_mcqa.tasks.options import ModelOptions, TaskOptions

logger = logging.getLogger(__name__)

# A stock model has no place for the settings and the head that we trained it with.
_TRAINED: WeakKeyDictionary[nn.Module, tuple[dict[str, Any], dict[str, Tensor]]] = WeakKeyDictionary()


def snapshot(theirs: PreTrainedModel, options: ModelOptions, decoder_dtype: torch.dtype) -> ChoiceModel:
    """A model for answering, with a copy of the weights as they are now. A decoder's frozen ones are shared instead."""
    frozen = [p for p in theirs.parameters() if not p.requires_grad] if is_decoder_lm(theirs) else []
    shared = {id(parameter): nn.Parameter(parameter.data, requires_grad=False) for parameter in frozen}
    model = _adopt(theirs, options, shared, decoder_dtype=decoder_dtype)
    if not isinstance(theirs, ChoiceModel) and theirs not in _TRAINED and model.scorer is None and _head_is_new(theirs):
        logger.warning("This %s's head seems never to have been trained, so it will guess.", type(theirs).__name__)
    return model


def is_decoder_lm(model: object) -> bool:
    if isinstance(model, ChoiceModel):
        return model.is_decoder
    return isinstance(model, PreTrainedModel) and _is_of_class(model, CAUSAL_LM)


class Loan:
    """`model` shares the storage of the caller's weights for as long as it is neither moved nor cast.

    With `same_parameters` it has the very same parameter objects, which the caller's own optimizer holds.
    """

    def __init__(
        self,
        theirs: PreTrainedModel,
        options: ModelOptions,
        questions: Sequence[Any] = (),
        trains: bool = False,
        same_parameters: bool = False,
        decoder_dtype: torch.dtype = torch.float32,
    ) -> None:
        self._theirs = theirs
        parameters = theirs.parameters() if isinstance(theirs, nn.Module) else ()
        originals = {p if same_parameters else nn.Parameter(p.data, p.requires_grad): p for p in parameters}
        shared = {id(original): alias for alias, original in originals.items()}
        self.model = _adopt(theirs, options, shared, questions, trains, decoder_dtype)
        self._originals = {name: originals[p] for name, p in self.model.named_parameters() if p in originals}
        self._trainable = {name for name, original in self._originals.items() if original.requires_grad}

    def follow_frozen(self) -> None:
        """Freeze what the caller has frozen since lending the model."""
        for name, parameter in self.model.named_parameters():
            if name in self._trainable and not self._originals[name].requires_grad:
                parameter.requires_grad_(False)

    @torch.no_grad()
    def hand_back(self) -> None:
        """Give the caller's model the trained weights, in fp32. Under a decoder's adapter, nothing has changed."""
        ours = self.model
        theirs = self._theirs if ours.is_adapted_decoder else self._theirs.float()
        for name, parameter in ours.named_parameters():
            may_have_changed = parameter.requires_grad or not ours.is_adapted_decoder
            if may_have_changed and (original := self._originals.get(name)) is not None and original is not parameter:
                original.copy_(_whole(parameter))
        if isinstance(theirs, ChoiceModel):
            theirs.task, theirs.notes, theirs.trained_on = ours.task, dict(ours.notes), ours.trained_on
            theirs.untrained = set(ours.untrained)
            theirs.config.update(ours.task.config_entries())
        else:
            head = {name: _whole(p).cpu() for name, p in ours.named_parameters() if name.startswith("scorer.")}
            _TRAINED[theirs] = ours.saved_settings() | {"config": ours.task.config_entries()}, head


def _whole(parameter: Tensor) -> Tensor:
    """A parameter's values, gathered if FSDP has sharded it."""
    return parameter.full_tensor() if hasattr(parameter, "full_tensor") else parameter.detach()


def _adopt(
    theirs: PreTrainedModel,
    options: ModelOptions,
    shared: dict[int, Any],
    questions: Sequence[Any] = (),
    trains: bool = False,
    decoder_dtype: torch.dtype = torch.float32,
) -> ChoiceModel:
    """Our model around a copy of `theirs`. `shared` gives, by id, what the copy has in place of an object."""
    if not isinstance(theirs, PreTrainedModel):
        raise ModelError(f"Expected a transformers model, not {type(theirs).__name__}.")
    if isinstance(theirs, ChoiceModel):
        theirs.require_intact()
        model = _copy(theirs, shared, decoder_dtype)
        if not model.is_adapted_decoder:  # its weights may have been trained since they were loaded
            model.base = Base()
        return retask(model, options)

    saved, head = _TRAINED.get(theirs) or (adapter_settings(theirs) or read_saved_settings(theirs.config), None)
    task = _task_of(theirs, options, saved)
    network = _copy(theirs.base_model if task.stock_class == BARE_ENCODER else theirs, shared, decoder_dtype)
    network.config.update(saved.get("config", {}))
    task, outputs = task.fit(network.config, questions, trains), network.config.num_labels
    task = task.gather(options, theirs.name_or_path, questions if trains else ())
    network.config.update(task.config_entries())
    if network.config.num_labels != outputs:
        raise ModelError(f"This model has {outputs} classes, and the questions {network.config.num_labels}.")
    model = ChoiceModel(network, within_positions(task, network, options), options.packing)
    if model.scorer or (saved and not task.has_head_of(saved)):
        model.untrained = {"scorer" if model.scorer else "head"}
    if task.has_head_of(saved):
        if model.scorer:  # the stock loader leaves it in the folder
            load_own_head(model, head or open_source(theirs.name_or_path, options).own_heads())
        model.recall(saved)
    return model


def _task_of(network: PreTrainedModel, options: TaskOptions, saved: dict[str, Any]) -> Task:
    """The task that is named; else the saved one, or the first, that a network of this class can serve."""
    class_name = type(network).__name__
    names = [options.layout] if options.layout else [*filter(None, [saved.get("layout")]), *TASKS]
    for kind in map(task_class, names):
        stock_class = resolve_task(kind, TaskOptions(), saved).stock_class
        is_chosen = kind.name in (options.layout, saved.get("layout"))
        if options.layout or (_is_of_class(network, stock_class) and (is_chosen or stock_class != BARE_ENCODER)):
            task = resolve_task(kind, options, saved)
            if not _is_of_class(network, task.stock_class):
                raise SettingsError(f"A {class_name} cannot serve the {task.name} layout.")
            return task
    raise ModelError(f"A {class_name} has no head that answers questions. Load it with one, or name a --layout.")


def _is_of_class(network: PreTrainedModel, stock_class: str) -> bool:
    if stock_class == CAUSAL_LM:  # GPT-2's class has another name
        return is_decoder(network.config) and network.get_output_embeddings() is not None
    return type(network).__name__.endswith(stock_class)


def _copy(model: PreTrainedModel, shared: dict[int, Any], decoder_dtype: torch.dtype) -> Any:
    """A copy in fp32, or a decoder LM's in `decoder_dtype`."""
    duplicate = copy.deepcopy(model, shared)
    if vars(duplicate).pop("_original_forward", None):  # accelerate's wrapper would keep the trainer's precision
        del duplicate.forward
    if not is_decoder_lm(duplicate):
        return duplicate.float()
    set_precision(duplicate, decoder_dtype)
    return duplicate


def _head_is_new(network: PreTrainedModel) -> bool:
    """Whether the head seems made up on loading: the checkpoint was of another class, and its biases are all 0."""
    if type(network).__name__ in (network.config.architectures or ()):
        return False
    encoder = set(network.base_model.parameters())
    biases = [p for name, p in network.named_parameters() if name.endswith("bias") and p not in encoder]
    return bool(biases) and not any(bias.any() for bias in biases)
