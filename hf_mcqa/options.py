"""Settings are fields of frozen dataclasses, so one definition serves Python, the command line and settings files."""

import json
from collections.abc import Collection, Mapping
from dataclasses import Field, dataclass, field, fields, make_dataclass, replace
from difflib import get_close_matches
from typing import Any, Self

from hf_mcqa.errors import SettingsError

# Not in the fields' metadata, which transformers' own parser hands to argparse as it is.
_MINIMUMS: dict[Field, float] = {}


def option(default: Any, help: str, choices: Collection[str] | None = None, minimum: float | None = None) -> Any:
    """A dataclass field that is also a flag."""
    spec = field(default=default, metadata={"help": help} | ({"choices": choices} if choices else {}))
    if minimum is not None:
        _MINIMUMS[spec] = minimum
    return spec


def switch(help: str) -> Any:
    """A flag that is true, false or unset. transformers' own parser must be told that it may stand alone."""
    return field(default=None, metadata={"help": help, "nargs": "?", "const": True})


@dataclass(frozen=True)
class Options:
    """A group of flags, checked when it is made."""

    def __post_init__(self) -> None:
        check_options(self)

    @classmethod
    def pick(cls, source: object) -> Self:
        """These options, from those of their fields that `source` has as attributes."""
        return cls(**{spec.name: getattr(source, spec.name) for spec in fields(cls) if hasattr(source, spec.name)})

    def with_flags(self, **flags: Any) -> Self:
        """A copy with `flags` set."""
        known = [spec.name for spec in fields(self)]
        if unknown := [name for name in flags if name not in known]:
            raise SettingsError(f"Unknown argument {unknown[0]}.{suggestion(unknown[0], known)}")
        return replace(self, **flags)


def check_options(options: Any) -> None:
    """Hold a dataclass's fields to their choices and minimums."""
    for spec in fields(options):
        value, choices = getattr(options, spec.name), spec.metadata.get("choices")
        if value is None:
            continue
        if choices and value not in choices:
            raise SettingsError(f"--{spec.name} must be one of {', '.join(filter(None, choices))}, not {value!r}.")
        if spec in _MINIMUMS and not _MINIMUMS[spec] <= value < float("inf"):
            raise SettingsError(f"--{spec.name} must be a number of at least {_MINIMUMS[spec]}, not {value}.")


def thawed(cls: type[Options]) -> Any:
    """A mutable dataclass with the fields of `cls`, which can share a subclass with a library's mutable one."""
    specs = [(spec.name, spec.type, field(default=spec.default, metadata=spec.metadata)) for spec in fields(cls)]
    return make_dataclass(f"Thawed{cls.__name__}", specs)


def suggestion(word: str, known: Collection[str]) -> str:
    close = get_close_matches(word, known, n=1)
    return f" Did you mean {close[0]}?" if close else ""


def as_words(settings: Mapping[str, Any]) -> list[str]:
    """A settings file's entries as a command line, to be checked like any other. YAML, for one, reads 1e-4 as text."""
    words = []
    for name, value in settings.items():
        if isinstance(value, list):
            words += [f"--{name}", *map(str, value)] if value else []
        elif value is not None:
            words.append(f"--{name}={json.dumps(value) if isinstance(value, dict) else value}")
    return words
