"""A run's model card."""

from pathlib import Path
from typing import Any

import yaml

from hf_mcqa import __version__
from hf_mcqa.data.writing import write_text
from hf_mcqa.training.hub import CARD_FILE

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


def write_card(model: Any, args: Any, metrics: dict[str, Any], repository: str | None) -> None:
    layout = model.settings.layout
    base = _public(model.name_or_path)
    header = {"library_name": "transformers", "tags": ["hf-mcqa", _TAGS.get(layout, "multiple-choice")]}
    if not Path(model.name_or_path).exists():
        header["base_model"] = base
    data = args.dataset_name or args.train_file
    names = f"{_SETTINGS} {_VAT_SETTINGS * args.uses_vat} {'lora_r lora_alpha' * args.use_peft}".split()
    settings = vars(model.settings) | {name: getattr(args, name) for name in names}
    results = {k: v for k, v in metrics.items() if k.startswith(("eval_", "train_")) and isinstance(v, int | float)}
    usage = (_CLASSIFYING if layout == "text" else _CHOOSING).format(
        name=repository or Path(args.output_dir).resolve().name,
        stem="Fish live in ___." if layout == "cloze" else "Where do fish live?",
    )
    sections = [
        f"---\n{yaml.safe_dump(header)}---",
        f"# {repository or Path(args.output_dir).resolve().name}",
        f"`{base}`, trained{f' on `{_public(data)}`' if data else ''} with hf-mcqa {__version__}.",
        f"## Use\n\n```python\n{usage}\n```",
        _table("Results", results),
        _table("Settings", settings),
    ]
    write_text(Path(args.output_dir) / CARD_FILE, "\n\n".join(sections) + "\n")


def _public(name: str) -> str:
    """A local path says more about its owner than a card should."""
    return Path(name).resolve().name if Path(name).exists() else name


def _table(title: str, values: dict[str, Any]) -> str:
    cells = {name: f"{v:.4g}" if isinstance(v, float) else repr(v) for name, v in values.items() if v is not None}
    return f"## {title}\n\n| Name | Value |\n|---|---|\n" + "\n".join(f"| {k} | `{v}` |" for k, v in cells.items())
