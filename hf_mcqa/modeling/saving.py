"""Writing a model's folder, and reading a checkpoint back. `runs/model_folder.py` lists the files.

A network saved beside a head of ours is the bare encoder, so a stock task class reports its own head as missing.
"""

import copy
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors.torch import load_file, save_file
from torch import Tensor

from hf_mcqa.data.rows import visible_files
from hf_mcqa.data.writing import move_over
from hf_mcqa.errors import SettingsError
from hf_mcqa.modeling.adapters import load_adapter, save_adapter, save_decoder
from hf_mcqa.runs.model_folder import (
    ADAPTER_FOLDER,
    ADAPTER_WEIGHTS,
    DECODER_ADAPTER_FILES,
    HEADS_FILE,
    SETTINGS_FILE,
    find_saved_settings,
    network_files,
    write_saved_settings,
    write_settings_file,
    write_shots,
    write_trained_on,
)

if TYPE_CHECKING:
    from hf_mcqa.modeling.model import ChoiceModel

_OWN_HEADS = ("scorer.", "mlm_head.")


@contextmanager
def replacing_model(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder whose files, once all are whole, replace the model in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".saving-") as name:
        scratch = Path(name)
        yield scratch
        stale = []
        if find_saved_settings(str(folder)):  # parts of our earlier model would pass for this one's
            stale = [file for file in network_files(folder) if not (scratch / file.relative_to(folder)).exists()]
        for file in visible_files(scratch):
            target = folder / file.relative_to(scratch)
            target.parent.mkdir(exist_ok=True)
            move_over(file, target)
        for file in stale:
            file.unlink()


def weight_files(model: "ChoiceModel") -> list[str]:
    """Patterns for the files that `restore` needs."""
    if model.is_adapted_decoder:
        return list(DECODER_ADAPTER_FILES)
    has_heads = any(name.startswith(_OWN_HEADS) for name, _ in model.named_parameters())
    network = ADAPTER_WEIGHTS if model.adapted else "model*.safetensors"
    return ["config.json", network, *([HEADS_FILE] if has_heads else [])]


def save(model: "ChoiceModel", folder: Path, weights: dict[str, Tensor], is_checkpoint: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_saved_settings(model.config, model.saved_settings())
    write_trained_on(folder, model.trained_on)
    write_shots(folder, model.task.solved_questions)
    if model.is_adapted_decoder:
        save_adapter(model.network, model.base, folder)
        write_settings_file(folder, model.config)
        if not (is_checkpoint or model.base.commit):  # a folder may move or change, and a model in memory is gone
            weights = _on_cpu(weights, model) if model.device.type == "xla" else weights  # else a shard at a time
            save_decoder(model.network, _of_network(weights), folder)
        return
    weights = _on_cpu(weights, model)
    if adapted := model.adapted:
        adapted = copy.deepcopy(adapted).cpu()
        adapted.save_pretrained(folder / ADAPTER_FOLDER, save_embedding_layers=False)
        (folder / ADAPTER_FOLDER / "README.md").unlink(missing_ok=True)  # an empty form
        adapted.merge_and_unload().save_pretrained(folder)
    elif model.is_decoder:
        save_decoder(model.network, _of_network(weights), folder)
    else:
        model.network.save_pretrained(folder, state_dict=_of_network(weights))
    own = _OWN_HEADS if is_checkpoint else "scorer."
    # named_parameters leaves out the decoder's matrix where it is the embeddings'.
    if names := [name for name, _ in model.named_parameters() if name.startswith(own)]:
        save_file({name: weights[name].contiguous() for name in names}, folder / HEADS_FILE)


def _of_network(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix("network."): weight for name, weight in weights.items() if name.startswith("network.")}


def _on_cpu(weights: dict[str, Tensor], model: "ChoiceModel") -> dict[str, Tensor]:
    """The weights on the CPU, since safetensors cannot read an XLA tensor. Those that `model` ties are one tensor, even
    where FSDP has gathered them twice."""
    own = model.state_dict(keep_vars=True)
    owners = {name: id(own.get(name, weight)) for name, weight in weights.items()}
    copies = {owners[name]: weight.detach().cpu() for name, weight in weights.items()}
    return {name: copies[owner] for name, owner in owners.items()}


def restore(model: "ChoiceModel", folder: Path) -> None:
    """Put a checkpoint's weights into a model like the one that wrote it."""
    saved = find_saved_settings(str(folder))
    if saved and not model.task.has_head_of(saved):
        raise SettingsError(f"Cannot resume from {folder}: it was trained with another --layout or --pooling.")
    adapter_file = SETTINGS_FILE if model.is_decoder else ADAPTER_WEIGHTS
    if model.has_lora != (folder / adapter_file).exists():
        raise SettingsError(f"Cannot resume from {folder}: it was trained with another --use_peft.")
    try:
        if model.is_adapted_decoder:
            load_adapter(model.network, str(folder))
        elif adapted := model.adapted:
            from peft import set_peft_model_state_dict

            set_peft_model_state_dict(adapted, load_file(folder / ADAPTER_WEIGHTS))
        else:
            # Through the stock loader, since names on disk may differ from those in memory.
            network, report = type(model.network).from_pretrained(folder, output_loading_info=True)
            if report["missing_keys"]:
                raise RuntimeError(f"{min(report['missing_keys'])} is missing")
            model.network.load_state_dict(network.state_dict())
        if (folder / HEADS_FILE).exists():
            model.load_state_dict(load_file(folder / HEADS_FILE), strict=False)
    except RuntimeError as error:
        raise SettingsError(f"Cannot resume from {folder}: its weights do not fit this model. {error}") from error
    model.untrained.clear()
