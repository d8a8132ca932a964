"""YAML and JSON files of settings: flags, PET tasks and studies."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_mcqa.data.options import FileOptions
from hf_mcqa.data.rows import reading
from hf_mcqa.errors import SettingsError
from hf_mcqa.options import suggestion

if TYPE_CHECKING:
    from pydantic import BaseModel

SETTINGS_SUFFIXES = (".json", ".yaml", ".yml")
#: The version of task and study files. One with no `format` key is version 1.
FORMAT = 1


def read_settings(path: Path) -> dict[str, Any]:
    """The mapping in a settings file."""
    import yaml

    options = FileOptions()
    with reading(path, options):
        text = path.read_text(encoding=options.codec)
    try:
        settings = json.loads(text) if path.suffix.lower() == ".json" else yaml.safe_load(text)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise SettingsError(f"{path} cannot be parsed: {error}") from None
    if not isinstance(settings, dict):
        raise SettingsError(f"{path} must hold `name: value` pairs.")
    check_format(settings.pop("format", FORMAT), FORMAT, path)
    return settings


def read_validated[Schema: BaseModel](path: Path, schema: type[Schema]) -> Schema:
    """A settings file as the pydantic model `schema`, or a message about its first mistake."""
    from pydantic import ValidationError

    try:
        return schema.model_validate(read_settings(path))
    except ValidationError as errors:
        error = errors.errors()[0]
        key = str(error["loc"][0]) if error["loc"] else ""
        if error["type"] in ("extra_forbidden", "invalid_key"):
            problem = f"unknown key {key!r}.{suggestion(key, schema.model_fields)}"
        elif error["type"] == "value_error":
            problem = str(error["ctx"]["error"])
        else:
            problem = f"`{key}` {error['msg'].replace('Input should', 'must')}, not {error['input']!r}."
        raise SettingsError(f"{path}: {problem}") from None


def check_format(found: Any, known: int, source: object) -> None:
    if not isinstance(found, int) or found > known:
        raise SettingsError(f"{source} is in format {found}, and this hf-mcqa reads up to {known}. Upgrade hf-mcqa.")
