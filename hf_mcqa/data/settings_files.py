"""YAML and JSON files of settings: flags, PET tasks and studies."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from hf_mcqa.data.options import FileOptions
from hf_mcqa.data.rows import reading
from hf_mcqa.errors import SettingsError
from hf_mcqa.options import suggestion

SETTINGS_SUFFIXES = (".json", ".yaml", ".yml")
#: The version of task and study files. One with no `format` key is version 1.
FORMAT = 1


def read_settings(path: Path, keys: Collection[str] | None = None) -> dict[str, Any]:
    """The mapping in a settings file, which may use only `keys` if they are given."""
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
    for key in settings:
        if keys is not None and key not in keys:
            raise SettingsError(f"{path}: unknown key {key!r}.{suggestion(str(key), keys)}")
    return settings


def check_format(found: Any, known: int, source: object) -> None:
    if not isinstance(found, int) or found > known:
        raise SettingsError(f"{source} is in format {found}, and this hf-mcqa reads up to {known}. Upgrade hf-mcqa.")
