"""A study file: which settings run with which seeds."""

import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from hf_mcqa.data.settings_files import read_validated
from hf_mcqa.errors import SettingsError
from hf_mcqa.runs.folder import DEFAULT_PARENT

Flags = dict[str, Any]


class _Schema(BaseModel, extra="forbid", strict=True):
    """The keys of a study file. docs/studies.md says what each means."""

    output_dir: str | None = None
    seeds: PositiveInt | Annotated[list[NonNegativeInt], Field(min_length=1)] = 5
    baseline: str | None = None
    common: Flags = {}
    settings: dict[Any, Flags | None] = {}
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}


@dataclass(frozen=True)
class Plan:
    output_dir: Path
    seeds: list[int]
    #: Each setting's training flags, the baseline first.
    settings: dict[str, Flags]

    def folder(self, setting: str, seed: int) -> Path:
        return self.output_dir / re.sub(r"[^\w.=+-]+|^\.", "_", setting) / f"seed-{seed}"


def read_plan(path: Path, output_dir: str | None = None, seed_count: int | None = None) -> Plan:
    """With a `seed_count`, the file's seeds are cut short, or go on with the next numbers."""
    file = read_validated(path, _Schema)
    seeds = list(range(1, file.seeds + 1)) if isinstance(file.seeds, int) else file.seeds
    if len(set(seeds)) < len(seeds):
        raise SettingsError(f"{path}: `seeds` lists a seed twice.")
    if seed_count:
        seeds = [*seeds, *range(max(seeds) + 1, max(seeds) + seed_count)][:seed_count]
    settings = {}
    for (name, flags), values in product((file.settings or {"": {}}).items(), product(*file.grid.values())):
        point = dict(zip(file.grid, values, strict=True))
        full_name = " ".join([str(name), *(f"{flag}={value}" for flag, value in point.items())]).strip() or "default"
        settings[full_name] = file.common | (flags or {}) | point
        if reserved := {"seed", "output_dir", "push_to_hub"} & settings[full_name].keys():
            raise SettingsError(f"{path}: a study's runs cannot set {min(reserved)}.")
    baseline = file.baseline or next(iter(settings))
    if baseline not in settings:
        raise SettingsError(f"{path}: `baseline` must be one of: {', '.join(settings)}.")
    folder = Path(output_dir or file.output_dir or DEFAULT_PARENT / path.stem).expanduser()
    plan = Plan(folder, seeds, {baseline: settings[baseline]} | settings)
    if len({plan.folder(name, 0) for name in settings}) < len(settings):
        raise SettingsError(f"{path}: two settings' names differ only in punctuation, so they would share a folder.")
    return plan
