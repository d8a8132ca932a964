"""The files of a trained model, and the settings that it is saved with.

config.json, model.safetensors    the stock network; config.json holds our settings under `hf_mcqa`
heads.safetensors                 our own heads, if any
adapter/                          after an encoder's LoRA, the adapter alone; model.safetensors has it merged in
adapter_*, hf_mcqa.json           after a decoder's LoRA, the adapter and our settings. The stock network is then the
                                  one under the adapter, and is left out if it is on the Hub
hf_mcqa_shots.json                the solved questions that a decoder reads first; never uploaded
trained_on.npz                    a digest of each question that it was trained on; never uploaded
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hf_mcqa.data import Question, QuestionSet
from hf_mcqa.data.classification import RecordForm
from hf_mcqa.data.settings_files import check_format
from hf_mcqa.data.writing import write_json

FORMAT = 1
#: The version of how models are trained by default. In 1, --vat_eps was a length, and PET's result saw no gold label.
RECIPE = 2
KEY = "hf_mcqa"
HEADS_FILE = "heads.safetensors"
ADAPTER_FOLDER = "adapter"
ADAPTER_CONFIG = f"{ADAPTER_FOLDER}/adapter_config.json"
ADAPTER_WEIGHTS = f"{ADAPTER_FOLDER}/adapter_model.safetensors"
SETTINGS_FILE, DECODER_ADAPTER_CONFIG = "hf_mcqa.json", "adapter_config.json"
DECODER_ADAPTER_FILES = (SETTINGS_FILE, DECODER_ADAPTER_CONFIG, "adapter_model.safetensors")
_TRAINED_ON_FILE, _SHOTS_FILE = "trained_on.npz", "hf_mcqa_shots.json"
_NETWORK_FILES = [
    "config.json",
    "model.safetensors",
    "model-*-of-*.safetensors",
    "model.safetensors.index.json",
    HEADS_FILE,
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    *DECODER_ADAPTER_FILES,
    "generation_config.json",
]
_TOKENIZER_FILES = [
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
    "tokenizer.model",
    "chat_template.jinja",
]


def model_files(folder: Path) -> list[Path]:
    """The files in `folder` that may be part of a model or its tokenizer."""
    return network_files(folder) + _matching(folder, _TOKENIZER_FILES)


def network_files(folder: Path) -> list[Path]:
    return _matching(folder, _NETWORK_FILES)


def remove_weights(folder: Path) -> None:
    """Remove a model's large files. Its settings stay, for later runs of the same study to follow."""
    for file in _matching(folder, ["model*.safetensors", "model.safetensors.index.json"]):
        file.unlink()


def _matching(folder: Path, patterns: list[str]) -> list[Path]:
    return [file for pattern in patterns for file in sorted(folder.glob(pattern))]


def read_saved_settings(config: Any) -> dict[str, Any]:
    """Our settings in a transformers configuration; empty for a model that we did not train."""
    return checked_settings(getattr(config, KEY, None), config.name_or_path)


def write_saved_settings(config: Any, saved: dict[str, Any]) -> None:
    setattr(config, KEY, {"format": FORMAT} | saved)


def write_settings_file(folder: Path, config: Any) -> None:
    """Store the settings apart from `config`: beside a config.json, transformers would look for whole weights."""
    write_json(folder / SETTINGS_FILE, {KEY: getattr(config, KEY)})


def record_form(saved: dict[str, Any]) -> RecordForm | None:
    """How a PET classifier's input files are read."""
    return RecordForm(**saved["form"]) if "form" in saved else None


def find_saved_settings(name: str, revision: str | None = None) -> dict[str, Any]:
    """The saved settings of a model that is not loaded yet. Loading it will report whatever goes wrong here."""
    stored = read_model_json(name, "config.json", revision) or read_model_json(name, SETTINGS_FILE, revision)
    return checked_settings(stored.get(KEY), name)


def has_first_recipe(saved: dict[str, Any]) -> bool:
    """Whether a model with these settings was trained as 0.1.0 did it, and so is to go on in that way."""
    return bool(saved) and "recipe" not in saved


def read_model_json(name: str, file: str, revision: str | None = None) -> dict[str, Any]:
    """A file of a model's folder or repository; empty if it cannot be had."""
    try:
        path = Path(name, file)
        if not path.parent.is_dir():
            from huggingface_hub import hf_hub_download

            path = Path(hf_hub_download(name, file, revision=revision))
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except Exception:
        return {}


def read_trained_on(name: str | None) -> np.ndarray:
    """The digests of the questions that a model was trained on; none if it has no such list."""
    if not name or not (file := Path(name, _TRAINED_ON_FILE)).is_file():
        return np.zeros(0, dtype=np.int64)
    with np.load(file) as stored:
        check_format(int(stored["format"]), FORMAT, file)
        return stored["digests"]


def write_trained_on(folder: Path, digests: np.ndarray) -> None:
    np.savez(folder / _TRAINED_ON_FILE, format=FORMAT, digests=digests)


def read_shots(name: str) -> Sequence[Question]:
    if not name or not (file := Path(name, _SHOTS_FILE)).is_file():
        return ()
    stored = json.loads(file.read_text(encoding="utf-8"))
    check_format(stored["format"], FORMAT, file)
    return QuestionSet(map(Question.from_dict, stored["questions"]))


def write_shots(folder: Path, shots: Sequence[Question]) -> None:
    if shots:
        write_json(folder / _SHOTS_FILE, {"format": FORMAT, "questions": [shot.to_dict() for shot in shots]})


def checked_settings(saved: dict[str, Any] | None, source: str) -> dict[str, Any]:
    saved = dict(saved or {})
    check_format(saved.pop("format", FORMAT), FORMAT, source)
    return saved
