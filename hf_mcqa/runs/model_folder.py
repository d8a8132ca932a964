"""The files of a trained model, and the settings that it is saved with.

config.json, model.safetensors    the stock network; config.json holds our settings under `hf_mcqa`
heads.safetensors                 our own heads, if any
adapter/                          after LoRA, the adapter alone; model.safetensors has it merged in
trained_on.npz                    a digest of each question that it was trained on; never uploaded
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

from hf_mcqa.data.classification import RecordForm
from hf_mcqa.data.settings_files import check_format

FORMAT = 1
KEY = "hf_mcqa"
HEADS_FILE = "heads.safetensors"
ADAPTER_FOLDER = "adapter"
ADAPTER_CONFIG = f"{ADAPTER_FOLDER}/adapter_config.json"
ADAPTER_WEIGHTS = f"{ADAPTER_FOLDER}/adapter_model.safetensors"
_TRAINED_ON_FILE = "trained_on.npz"
_MODEL_FILES = [
    "config.json",
    "model.safetensors",
    "model-*-of-*.safetensors",
    "model.safetensors.index.json",
    HEADS_FILE,
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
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


def model_files(folder: Path) -> list[Path]:
    """The files in `folder` that may be part of a model or its tokenizer."""
    return [file for pattern in _MODEL_FILES for file in sorted(folder.glob(pattern))]


def read_saved_settings(config: Any) -> dict[str, Any]:
    """Our settings in a transformers configuration; empty for a model that we did not train."""
    return _checked(getattr(config, KEY, None), config.name_or_path)


def write_saved_settings(config: Any, saved: dict[str, Any]) -> None:
    setattr(config, KEY, {"format": FORMAT} | saved)


def record_form(saved: dict[str, Any]) -> RecordForm | None:
    """How a PET classifier's input files are read."""
    return RecordForm(**saved["form"]) if "form" in saved else None


def find_saved_settings(name: str, revision: str | None = None) -> dict[str, Any]:
    """The saved settings of a model that is not loaded yet. Loading it will report whatever goes wrong here."""
    try:
        path = Path(name, "config.json")
        if not path.parent.is_dir():
            from huggingface_hub import hf_hub_download

            path = Path(hf_hub_download(name, "config.json", revision=revision))
        saved = json.loads(path.read_text(encoding="utf-8")).get(KEY)
    except Exception:
        return {}
    return _checked(saved, name)


def read_trained_on(name: str | None) -> np.ndarray:
    """The digests of the questions that a model was trained on; none if it has no such list."""
    if not name or not (file := Path(name, _TRAINED_ON_FILE)).is_file():
        return np.zeros(0, dtype=np.int64)
    with np.load(file) as stored:
        check_format(int(stored["format"]), FORMAT, file)
        return stored["digests"]


def write_trained_on(folder: Path, digests: np.ndarray) -> None:
    np.savez(folder / _TRAINED_ON_FILE, format=FORMAT, digests=digests)


def _checked(saved: dict[str, Any] | None, source: str) -> dict[str, Any]:
    saved = dict(saved or {})
    check_format(saved.pop("format", FORMAT), FORMAT, source)
    return saved
