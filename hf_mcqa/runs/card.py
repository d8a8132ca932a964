"""A run's model card."""

from pathlib import Path
from typing import Any

import yaml

from hf_mcqa import __version__
from hf_mcqa.data.writing import write_text

CARD_FILE = "README.md"
_SIGNATURE = "with hf-mcqa"
_SETTINGS = "learning_rate num_train_epochs max_steps per_device_train_batch_size gradient_accumulation_steps"
_SETTINGS += " warmup_steps weight_decay seed bf16 fp16 mlm_alpha"
_VAT_SETTINGS = "vat_eps vat_xi vat_alpha vat_steps vat_symmetric"
_TAGS = {"cloze": "fill-mask", "text": "text-classification"}
_CHOOSING = """from hf_mcqa import Predictor

predictor = Predictor.from_pretrained({name!r})
(answer,) = predictor.predict([{{"question": {stem!r}, "choices": ["water", "trees"]}}])
print(answer.choice, answer.probabilities)"""
_CLASSIFYING = """from transformers import pipeline

classify = pipeline("text-classification", model={name!r})
print(classify("Fish live in water."))"""


def is_our_card(file: Path) -> bool:
    """Whether `file` is a card that we wrote, edited since or not."""
    text = file.read_bytes() if file.is_file() else b""
    return text.startswith(b"---") and _SIGNATURE.encode() in text


def write_card(folder: Path, name: str, model: Any, args: Any, metrics: dict[str, Any]) -> None:
    """`name` is what the model will be loaded by: its repository, or its folder."""
    layout = model.settings.layout
    base = _public(model.name_or_path)
    header = {"library_name": "transformers", "tags": ["hf-mcqa", _TAGS.get(layout, "multiple-choice")]}
    if base and not is_local(model.name_or_path):
        header["base_model"] = base
    data = args.dataset_name or args.train_file
    names = f"{_SETTINGS} {_VAT_SETTINGS * args.uses_vat} {'lora_r lora_alpha' * args.use_peft}".split()
    settings = vars(model.settings) | {name: getattr(args, name) for name in names}
    results = {k: v for k, v in metrics.items() if k.startswith(("eval_", "train_")) and isinstance(v, int | float)}
    usage = (_CLASSIFYING if layout == "text" else _CHOOSING).format(
        name=name,
        stem="Fish live in ___." if layout == "cloze" else "Where do fish live?",
    )
    sections = [
        f"---\n{yaml.safe_dump(header)}---",
        f"# {name}",
        f"`{base}`, trained{f' on `{_public(data)}`' if data else ''} {_SIGNATURE} {__version__}.",
        f"## Use\n\n```python\n{usage}\n```",
        _table("Results", results),
        _table("Settings", settings),
    ]
    write_text(folder / CARD_FILE, "\n\n".join(sections) + "\n")


def _public(name: str) -> str:
    """A Hub name, or the last part of a local path: the whole would say more about its owner than a card should."""
    return Path(name).resolve().name if is_local(name) else name


def is_local(name: str) -> bool:
    path = Path(name).expanduser()
    return path.is_absolute() or path.exists()


def _table(title: str, values: dict[str, Any]) -> str:
    cells = {name: f"{v:.4g}" if isinstance(v, float) else repr(v) for name, v in values.items() if v is not None}
    return f"## {title}\n\n| Name | Value |\n|---|---|\n" + "\n".join(f"| {k} | `{v}` |" for k, v in cells.items())
