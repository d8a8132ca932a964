"""Settings are dataclass fields, so one definition serves Python, the command line and settings files."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import field, fields, replace
from difflib import get_close_matches
from typing import Any, TypeVar

from hf_mcqa.errors import SettingsError

T = TypeVar("T")
# Not in the fields' metadata, which HfArgumentParser hands to argparse as it is.
_MINIMUMS: dict[Any, float] = {}


def option(default: Any, help: str, choices: Sequence[str] | None = None, minimum: float | None = None) -> Any:
    """A dataclass field that is also a flag."""
    spec = field(default=default, metadata={"help": help} | ({"choices": choices} if choices else {}))
    if minimum is not None:
        _MINIMUMS[spec] = minimum
    return spec


def pick(cls: type[T], source: Any) -> T:
    """Build the options class `cls` from those of its fields that a mapping or an object has."""
    values = source if isinstance(source, Mapping) else vars(source)
    return cls(**{f.name: values[f.name] for f in fields(cls) if f.name in values})  # type: ignore[arg-type]


def with_flags(options: Any, flags: Mapping[str, Any]) -> Any:
    """A copy of `options` with `flags` set."""
    known = [spec.name for spec in fields(options)]
    if unknown := [name for name in flags if name not in known]:
        raise SettingsError(f"Unknown argument {unknown[0]}.{suggestion(unknown[0], known)}")
    return replace(options, **flags)


def suggestion(word: str, known: Collection[str]) -> str:
    close = get_close_matches(word, known, n=1)
    return f" Did you mean {close[0]}?" if close else ""


def check_options(options: Any, cls: type) -> None:
    """Hold the fields that `cls` declares to their choices and minimums."""
    for spec in fields(cls):
        value, rules = getattr(options, spec.name), spec.metadata
        if value is None:
            continue
        if "choices" in rules and value not in rules["choices"]:
            raise SettingsError(f"--{spec.name} must be one of {', '.join(rules['choices'])}, not {value!r}.")
        if spec in _MINIMUMS and not _MINIMUMS[spec] <= value < float("inf"):
            raise SettingsError(f"--{spec.name} must be a number of at least {_MINIMUMS[spec]}, not {value}.")


def as_words(settings: Mapping[str, Any]) -> list[str]:
    """A settings file's entries as typed flags, to be checked like any others. YAML, for one, reads 1e-4 as text."""
    words = []
    for name, value in settings.items():
        if isinstance(value, list):
            words += [f"--{name}", *map(str, value)] if value else []
        elif value is not None:
            words.append(f"--{name}={json.dumps(value) if isinstance(value, dict) else value}")
    return words
