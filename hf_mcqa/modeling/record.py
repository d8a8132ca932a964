"""What a trained run records about itself, under `hf_mcqa` in its config.json. Reading it does not load torch."""

import json
from pathlib import Path
from typing import Any

from hf_mcqa.data.records import RecordForm
from hf_mcqa.data.settings_files import check_format
from hf_mcqa.modeling.options import ModelOptions

FORMAT = 1
KEY = "hf_mcqa"


def read_record(config: Any) -> dict[str, Any]:
    """Empty for a model that we did not train."""
    return _checked(getattr(config, KEY, None), config.name_or_path)


def write_record(config: Any, record: dict[str, Any]) -> None:
    setattr(config, KEY, {"format": FORMAT} | record)


def record_form(record: dict[str, Any]) -> RecordForm | None:
    """How a PET classifier's input files are read."""
    return RecordForm(**record["form"]) if "form" in record else None


def find_form(name: str, options: ModelOptions) -> RecordForm | None:
    """`record_form` for a model that is not loaded yet. Loading it will report whatever goes wrong here."""
    try:
        path = Path(name, "config.json")
        if not path.parent.is_dir():
            from huggingface_hub import hf_hub_download

            path = Path(hf_hub_download(name, "config.json", revision=options.model_revision))
        record = json.loads(path.read_text(encoding="utf-8")).get(KEY)
    except Exception:
        return None
    return record_form(_checked(record, name))


def _checked(record: dict[str, Any] | None, source: str) -> dict[str, Any]:
    record = dict(record or {})
    check_format(record.pop("format", FORMAT), FORMAT, source)
    return record
