"""A model that the caller holds in memory. We hook, cast and freeze a copy; theirs only ever gets trained weights."""

import copy
import logging
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from hf_mcqa.errors import ModelError, SettingsError
from hf_mcqa.modeling.loading import TASK_CLASSES, Checkpoint, resolve_settings, wrap
from hf_mcqa.modeling.model import OWN_POOLINGS, ChoiceModel, notes_in
from hf_mcqa.modeling.options import ModelOptions
from hf_mcqa.runs.model_folder import read_record

logger = logging.getLogger(__name__)

# A stock model has no place for the settings and the head that we trained it with.
_TRAINED: WeakKeyDictionary[nn.Module, tuple[dict[str, Any], dict[str, Tensor]]] = WeakKeyDictionary()


def snapshot(theirs: nn.Module, options: ModelOptions) -> ChoiceModel:
    """A model for answering, with a copy of the weights as they are now."""
    model = _adopt(theirs, options, shared={})
    if not isinstance(theirs, ChoiceModel) and theirs not in _TRAINED and model.scorer is None and _head_is_new(theirs):
        logger.warning("This %s's head seems never to have been trained, so it will guess.", type(theirs).__name__)
    model.choose_answering_rule(options.scoring or _record_of(theirs).get("scoring"))
    return model


class Loan:
    """`model` shares the storage of the caller's weights for as long as it is neither moved nor cast.

    With `same_parameters` it has the very same parameter objects, which the caller's own optimizer holds.
    """

    def __init__(self, theirs: nn.Module, options: ModelOptions, same_parameters: bool = False) -> None:
        self._theirs = theirs
        aliases = {p: p if same_parameters else nn.Parameter(p.data, p.requires_grad) for p in theirs.parameters()}
        self.model = _adopt(theirs, options, shared={id(original): alias for original, alias in aliases.items()})
        originals = {alias: original for original, alias in aliases.items()}
        self._originals = {name: originals[p] for name, p in self.model.named_parameters() if p in originals}

    def follow_frozen(self) -> None:
        """Freeze what the caller has frozen since lending the model."""
        for name, parameter in self.model.named_parameters():
            if name in self._originals and not self._originals[name].requires_grad:
                parameter.requires_grad_(False)

    @torch.no_grad()
    def hand_back(self) -> None:
        """Give the caller's model the trained weights, in fp32."""
        self._theirs.float()
        for name, parameter in self.model.named_parameters():
            if (original := self._originals.get(name)) is not None and original is not parameter:
                original.copy_(_whole(parameter))
        if isinstance(self._theirs, ChoiceModel):
            self._theirs.take_facts_from(self.model)
        else:
            head = {name: _whole(p).cpu() for name, p in self.model.named_parameters() if name.startswith("scorer.")}
            _TRAINED[self._theirs] = self.model.record(), head


def _whole(parameter: Any) -> Tensor:
    """A parameter's values, gathered if FSDP has sharded it."""
    return parameter.full_tensor() if hasattr(parameter, "full_tensor") else parameter.detach()


def _record_of(theirs: Any) -> dict[str, Any]:
    if isinstance(theirs, ChoiceModel):
        return theirs.record()
    return _TRAINED[theirs][0] if theirs in _TRAINED else read_record(theirs.config)


def _adopt(theirs: Any, options: ModelOptions, shared: dict[int, Any]) -> ChoiceModel:
    """Our model around an fp32 copy of `theirs`. `shared` gives, by id, what the copy has in place of an object."""
    if not hasattr(theirs, "config") or not isinstance(theirs, nn.Module):
        raise ModelError(f"Expected a transformers model, not {type(theirs).__name__}.")
    record = _record_of(theirs)
    if isinstance(theirs, ChoiceModel):
        theirs.require_intact()
        settings = resolve_settings(options, record, options.layout or record["layout"])
        if (settings.layout, settings.pooling) != (theirs.settings.layout, theirs.settings.pooling):
            raise SettingsError(
                f"This model is built for the {record['layout']} layout and its pooling. Drop the flag."
            )
        model = _copy(theirs, shared)
        model.settings = settings
        return model

    stock_layout = next((name for name, task in TASK_CLASSES.items() if type(theirs).__name__.endswith(task)), None)
    layout = options.layout or (record["layout"] if record.get("pooling") in OWN_POOLINGS else stock_layout)
    if layout is None:
        raise ModelError(f"Expected a model for {' or '.join(TASK_CLASSES.values())}, not {type(theirs).__name__}.")
    settings = resolve_settings(options, record, layout)
    has_own_head = settings.pooling in OWN_POOLINGS
    if not has_own_head and layout != stock_layout:
        raise SettingsError(f"A {type(theirs).__name__} cannot serve the {layout} layout.")
    model = wrap(_copy(theirs.base_model if has_own_head else theirs, shared), settings, options.packing)
    is_as_recorded = (record.get("layout"), record.get("pooling")) == (layout, settings.pooling)
    if is_as_recorded:
        model.notes, model.untrained = notes_in(record), set(record.get("untrained", ()))
    elif record or has_own_head:  # the encoder was trained under another head
        model.untrained = {"scorer" if has_own_head else "head"}
    if has_own_head and is_as_recorded:
        _restore_scorer(model, theirs, options)
    return model


def _restore_scorer(model: ChoiceModel, theirs: Any, options: ModelOptions) -> None:
    if theirs in _TRAINED:
        model.load_state_dict(_TRAINED[theirs][1], strict=False)
    else:  # the stock loader left it in the folder
        model.untrained |= Checkpoint(replace(options, model_name_or_path=theirs.name_or_path)).load_scorer(model)


def _copy(model: Any, shared: dict[int, Any]) -> Any:
    duplicate = copy.deepcopy(model, shared)
    if vars(duplicate).pop("_original_forward", None):  # accelerate's wrapper would keep the trainer's precision
        del duplicate.forward
    return duplicate.float()


def _head_is_new(network: Any) -> bool:
    """Whether the head seems made up on loading: the checkpoint was of another class, and its biases are all 0."""
    if type(network).__name__ in (network.config.architectures or ()):
        return False
    encoder = set(network.base_model.parameters())
    biases = [p for name, p in network.named_parameters() if name.endswith("bias") and p not in encoder]
    return bool(biases) and not any(bias.any() for bias in biases)
