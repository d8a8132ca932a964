"""A study file: which settings run with which seeds."""

import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from hf_mcqa.data.settings_files import read_settings
from hf_mcqa.errors import SettingsError
from hf_mcqa.runs.folder import DEFAULT_PARENT

_KEYS: dict[str, Any] = {
    "output_dir": str,
    "seeds": int | list,
    "baseline": str,
    "common": dict,
    "settings": dict,
    "grid": dict,
}
_DEFAULT_SEEDS = 5


@dataclass
class Plan:
    output_dir: Path
    seeds: list[int]
    #: Each setting's training flags, the baseline first.
    settings: dict[str, dict[str, Any]]

    def folder(self, setting: str, seed: int) -> Path:
        return self.output_dir / re.sub(r"[^\w.=+-]+|^\.", "_", setting) / f"seed-{seed}"


def read_plan(path: Path) -> Plan:
    file = read_settings(path, _KEYS)
    if wrong := [key for key, value in file.items() if not isinstance(value, _KEYS[key])]:
        raise SettingsError(f"{path}: `{wrong[0]}` cannot be {file[wrong[0]]!r}.")
    seeds = file.get("seeds", _DEFAULT_SEEDS)
    seeds = list(range(1, seeds + 1)) if isinstance(seeds, int) else seeds
    if not seeds or not all(isinstance(seed, int) and seed >= 0 for seed in seeds) or len(set(seeds)) < len(seeds):
        raise SettingsError(f"{path}: `seeds` must be a count, or a list of different whole numbers.")
    grid, named = file.get("grid", {}), file.get("settings") or {"": {}}
    if not all(isinstance(v, list) and v for v in grid.values()) or not all(
        isinstance(f or {}, dict) for f in named.values()
    ):
        raise SettingsError(f"{path}: `grid` maps flags to lists of values, and `settings` maps names to flags.")

    settings = {}
    for (name, flags), values in product(named.items(), product(*grid.values())):
        point = dict(zip(grid, values, strict=True))
        full_name = " ".join([str(name), *(f"{flag}={value}" for flag, value in point.items())]).strip() or "default"
        settings[full_name] = file.get("common", {}) | (flags or {}) | point
        if reserved := {"seed", "output_dir", "push_to_hub"} & settings[full_name].keys():
            raise SettingsError(f"{path}: a study's runs cannot set {min(reserved)}.")
    baseline = file.get("baseline", next(iter(settings)))
    if baseline not in settings:
        raise SettingsError(f"{path}: `baseline` must be one of: {', '.join(settings)}.")
    plan = Plan(
        Path(file.get("output_dir", DEFAULT_PARENT / path.stem)), seeds, {baseline: settings[baseline]} | settings
    )
    if len({plan.folder(name, 0) for name in settings}) < len(settings):
        raise SettingsError(f"{path}: two settings' names differ only in punctuation, so they would share a folder.")
    return plan
