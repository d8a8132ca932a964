"""`hf-mcqa compare`: settings against a baseline, and what can be concluded."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hf_mcqa.errors import DataError, SettingsError
from hf_mcqa.study.runs import Run, align, find_runs
from hf_mcqa.study.statistics import CONFIDENCE, compare_seeds, describe, holm, paired_p_value

FORMAT = 1
TESTS = ("p_student", "p_welch", "p_paired")
_ALPHA = 1 - CONFIDENCE


def run_compare(folders: Sequence[str | os.PathLike[str]], split: str = "eval") -> dict[str, Any]:
    """Each folder is a run, or holds one setting's runs. The first is the baseline."""
    if len({Path(folder).resolve() for folder in folders}) < max(len(folders), 2):
        raise SettingsError("Name two or more different folders; the first is the baseline.")
    return compare({str(folder): find_runs(Path(folder), split) for folder in folders})


def compare(groups: Mapping[str, list[Run]], failures: Sequence[str] = ()) -> dict[str, Any]:
    """The first group is the baseline. Every p-value is corrected for the number of other groups."""
    runs = [run for group in groups.values() for run in group]
    align(runs)
    if not len(runs[0].hits):
        raise DataError(f"The questions of {runs[0].folder} have no labels to compare by.")
    settings: list[dict[str, Any]] = []
    baseline = next(iter(groups.values()))
    for name, group in groups.items():
        scores = [float(run.hits.mean()) for run in group]
        collapsed = [run.folder.name for run in group if run.collapsed]
        settings.append({"name": name, "scores": scores, "collapsed": collapsed} | (describe(scores) if group else {}))
        if group and baseline and group is not baseline:
            shares = (np.mean([run.hits for run in side], axis=0) for side in (group, baseline))
            settings[-1] |= compare_seeds(scores, settings[0]["scores"]) | {"p_paired": paired_p_value(*shares)}
    tested = [setting for setting in settings if "difference" in setting]
    for test in TESTS:
        for setting, adjusted in zip(tested, holm([setting[test] for setting in tested]), strict=True):
            setting[test] = adjusted
    sentences = [_verdict(setting, settings[0]["name"]) for setting in tested] or ["There is nothing to compare."]
    if count := sum(len(setting["collapsed"]) for setting in settings):
        sentences.append(f"{count} collapsed run{'s are' if count > 1 else ' is'} counted in these figures.")
    if failures:
        sentences.append(f"{len(failures)} failed run{'s are' if len(failures) > 1 else ' is'} missing from them.")
    report = {"format": FORMAT, "questions": len(runs[0].hits), "settings": settings, "failures": list(failures)}
    return report | {"conclusion": " ".join(sentences)}


def _verdict(setting: dict[str, Any], baseline: str) -> str:
    """A gain is called real only if it stands out from both the choice of seeds and the choice of questions."""
    gap = f"{abs(100 * setting['difference']):.1f} points {'below' if setting['difference'] < 0 else 'above'}"
    start = f"{setting['name']} scores {gap} {baseline}"
    if setting["p_welch"] is None:
        return f"{start}, but without several differing seeds on each side nothing can be concluded."
    if setting["p_welch"] >= _ALPHA:
        return f"{start}, which the choice of seeds alone could explain."
    if setting["p_paired"] is None or setting["p_paired"] >= _ALPHA:
        return f"{start}: more than seeds explain, but it might not hold on other questions."
    return f"{start}, and the difference holds across both seeds and questions."
