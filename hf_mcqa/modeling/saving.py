"""A model's folder.

    config.json, model.safetensors    the stock network; config.json holds our settings under `hf_mcqa`
    heads.safetensors                 our own heads, if any
    adapter/                          after LoRA, the adapter alone; model.safetensors has it merged in

A network saved beside a head of ours is the bare encoder, so a stock task class reports its own head as missing.
"""

import copy
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor

from hf_mcqa.modeling.record import write_record

HEADS_FILE = "heads.safetensors"
ADAPTER_FOLDER = "adapter"
#: Everything a model and its tokenizer may consist of: what goes to the Hub, and what --overwrite removes.
MODEL_FILES = [
    "config.json",
    "model.safetensors",
    "model-*-of-*.safetensors",
    "model.safetensors.index.json",
    HEADS_FILE,
    f"{ADAPTER_FOLDER}/adapter_config.json",
    f"{ADAPTER_FOLDER}/adapter_model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "spiece.model",
    "spm.model",
    "sentencepiece.bpe.model",
    "entity_vocab.json",
]


def save(model: Any, folder: Path, record: dict[str, Any], weights: dict[str, Tensor], keep_mlm_head: bool) -> None:
    weights = _on_cpu(weights)
    write_record(model.config, {} if record.get("pretrained_only") else record)
    if adapted := model.views.get("peft"):
        adapted = copy.deepcopy(adapted).cpu()
        adapted.save_pretrained(folder / ADAPTER_FOLDER, save_embedding_layers=False)
        (folder / ADAPTER_FOLDER / "README.md").unlink(missing_ok=True)  # an empty form
        adapted.merge_and_unload().save_pretrained(folder)
    else:
        prefix = "network."
        network_weights = {name.removeprefix(prefix): w for name, w in weights.items() if name.startswith(prefix)}
        model.network.save_pretrained(folder, state_dict=network_weights)
    own = ("scorer.", "mlm_head.") if keep_mlm_head else ("scorer.",)
    # named_parameters leaves out the decoder's matrix where it is the embeddings'.
    if names := [name for name, _ in model.named_parameters() if name.startswith(own)]:
        save_file({name: weights[name].contiguous() for name in names}, folder / HEADS_FILE)


def _on_cpu(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """safetensors cannot read an XLA tensor. Weights that are tied stay one tensor."""
    copies = {id(weight): weight.detach().cpu() for weight in weights.values()}
    return {name: copies[id(weight)] for name, weight in weights.items()}


def restore(model: Any, folder: Path) -> None:
    """Put a checkpoint's weights into the model that wrote it."""
    if adapted := model.views.get("peft"):
        from peft import set_peft_model_state_dict

        set_peft_model_state_dict(adapted, load_file(folder / ADAPTER_FOLDER / "adapter_model.safetensors"))
    else:
        # Through the stock loader, since names on disk may differ from those in memory.
        model.network.load_state_dict(type(model.network).from_pretrained(folder).state_dict())
    if (folder / HEADS_FILE).exists():
        model.load_state_dict(load_file(folder / HEADS_FILE), strict=False)
