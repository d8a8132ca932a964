"""A decoder with a LoRA adapter, stored as peft stores one: the adapter alone, and the name of the model under it.

It is never merged. In bf16 much of what it adds to a weight would be rounded away, and a large model would be copied.
"""

import copy
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from hf_mcqa.errors import ModelError
from hf_mcqa.runs.model_folder import KEY, checked_settings

_PEFT_PREFIX = "base_model.model."


class Base(NamedTuple):
    """Where the pretrained weights came from. A model in memory has no name: it may differ from its checkpoint."""

    name: str | None = None
    #: Its commit on the Hub. Without one, the same weights may not be found there again.
    commit: str | None = None


def has_adapter(network: PreTrainedModel) -> bool:
    return bool(getattr(network, "peft_config", None))


def adapter_settings(network: PreTrainedModel) -> dict[str, Any]:
    """Our settings in an adapter that transformers has loaded; empty if it is not ours, or there is none."""
    config = getattr(network, "peft_config", {}).get("default")
    notes = getattr(config, "auto_mapping", None) or {}
    return checked_settings(notes.get(KEY), network.name_or_path)


def add_adapter(network: PreTrainedModel, rank: int, alpha: int, dropout: float) -> None:
    """Adapt every linear layer but the head. A model that has an adapter goes on with that one."""
    from peft import LoraConfig

    if not has_adapter(network):
        modules = dict(network.named_modules())
        # Mamba's kernels read this layer's weight themselves, and would pass an adapter by.
        unreachable = [f"{name}.out_proj" for name, module in modules.items() if hasattr(module, "A_log")]
        config = LoraConfig(
            task_type="CAUSAL_LM",
            target_modules="all-linear",
            exclude_modules=[name for name in unreachable if name in modules] or None,
            fan_in_fan_out=any(isinstance(module, Conv1D) for module in modules.values()),
            r=rank,
            lora_alpha=alpha,
            lora_dropout=dropout,
        )
        try:
            network.add_adapter(config)
        except ValueError as error:
            raise ModelError(f"LoRA cannot adapt {network.name_or_path}: {error} Pass --use_peft false.") from error
    for name, parameter in network.named_parameters():
        parameter.requires_grad_("lora_" in name)
    _hold_in_fp32(network)


def _hold_in_fp32(network: PreTrainedModel) -> None:
    """transformers makes an adapter in the precision of the weights under it."""
    for name, parameter in network.named_parameters():
        if "lora_" in name:
            parameter.data = parameter.data.float()


def merge_adapter(network: PreTrainedModel) -> None:
    """Make an adapter part of the weights, all of which are then to be trained."""
    from peft.tuners.tuners_utils import BaseTunerLayer

    for name, layer in list(network.named_modules()):
        if isinstance(layer, BaseTunerLayer):
            layer.base_layer.weight = copy.deepcopy(layer.base_layer.weight)  # a caller's model may share it
            layer.merge()
            network.set_submodule(name, layer.get_base_layer())
    del network.peft_config
    network.requires_grad_(True)


def load_adapter(network: PreTrainedModel, name: str, revision: str | None = None) -> None:
    """Give `network` the adapter in a folder or a repository, in fp32."""
    import peft

    if not has_adapter(network):
        network.add_adapter(peft.PeftConfig.from_pretrained(name, revision=revision))
    _hold_in_fp32(network)
    stored = peft.load_peft_weights(name, device="cpu", revision=revision)
    weights = {part.removeprefix(_PEFT_PREFIX): weight for part, weight in stored.items()}
    report = peft.set_peft_model_state_dict(network, weights)
    if misfits := report.unexpected_keys + [part for part in report.missing_keys if "lora_" in part]:
        raise RuntimeError(f"The adapter and the model differ in {misfits[0]}.")


def save_adapter(network: PreTrainedModel, base: Base, folder: Path) -> None:
    import peft
    from safetensors.torch import save_file

    config: Any = copy.deepcopy(network.peft_config["default"])
    config.base_model_name_or_path, config.revision, config.inference_mode = base.name, base.commit, True
    # The one free field that peft keeps on loading. It reads it only for an adapter with no task type.
    config.auto_mapping = {KEY: getattr(network.config, KEY)}
    config.save_pretrained(folder)
    weights = peft.get_peft_model_state_dict(network, save_embedding_layers=False)
    stored = {_PEFT_PREFIX + name: weight.cpu().contiguous() for name, weight in weights.items()}
    save_file(stored, folder / peft.utils.SAFETENSORS_WEIGHTS_NAME, metadata={"format": "pt"})


def save_decoder(network: PreTrainedModel, weights: dict[str, Tensor], folder: Path) -> None:
    """Write a decoder's own `weights`, without an adapter's. Beside an adapter, transformers loads the two together.

    A network that has ever had an adapter would save under the adapter's names, so an empty twin does the saving."""
    own = {name.replace(".base_layer.", "."): weight for name, weight in weights.items() if "lora_" not in name}
    with torch.device("meta"):
        twin = type(network)(copy.deepcopy(network.config)).to(network.dtype)
    twin.generation_config = network.generation_config
    twin.save_pretrained(folder, state_dict=own, max_shard_size="2GB")
