"""`hf-mcqa compare`: settings against a baseline, by scipy's intervals and tests, and what can be concluded.

None stands for what the data cannot give, such as a spread from one run.
"""

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from hf_mcqa.errors import DataError, SettingsError
from hf_mcqa.study.runs import Run, align, find_runs

FORMAT = 1
TESTS = ("p_student", "p_welch", "p_paired")
CONFIDENCE = 0.95
_ALPHA = 1 - CONFIDENCE


def run_compare(folders: Sequence[str | os.PathLike[str]], split: str = "eval") -> dict[str, Any]:
    """Each folder is a run, or holds one setting's runs. The first is the baseline."""
    if len({Path(folder).resolve() for folder in folders}) < max(len(folders), 2):
        raise SettingsError("Name two or more different folders; the first is the baseline.")
    return compare({str(folder): find_runs(Path(folder), split) for folder in folders})


def compare(groups: Mapping[str, list[Run]], failures: Sequence[str] = ()) -> dict[str, Any]:
    """The report on groups of runs, the first the baseline. Each p-value is corrected for the number of the others."""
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
    """A sentence on one setting. A gain is real only if it stands out from the choice of both seeds and questions."""
    gap = f"{abs(100 * setting['difference']):.1f} points {'below' if setting['difference'] < 0 else 'above'}"
    start = f"{setting['name']} scores {gap} {baseline}"
    if setting["p_welch"] is None:
        return f"{start}, but without several differing seeds on each side nothing can be concluded."
    if setting["p_welch"] >= _ALPHA:
        return f"{start}, which the choice of seeds alone could explain."
    if setting["p_paired"] is None or setting["p_paired"] >= _ALPHA:
        return f"{start}: more than seeds explain, but it might not hold on other questions."
    return f"{start}, and the difference holds across both seeds and questions."


def describe(scores: Sequence[float]) -> dict[str, Any]:
    mean, count = float(np.mean(scores)), len(scores)
    if count < 2:
        return {"mean": mean, "sd": None, "interval": None}
    spread = float(np.std(scores, ddof=1))
    margin = float(stats.t.ppf((1 + CONFIDENCE) / 2, count - 1)) * spread / math.sqrt(count)
    return {"mean": mean, "sd": spread, "interval": [mean - margin, mean + margin]}


def compare_seeds(scores: Sequence[float], baseline: Sequence[float]) -> dict[str, Any]:
    """The difference with Welch's interval; Student's one-sided test (is it better?) and Welch's two-sided one."""
    result: dict[str, Any] = {"difference": float(np.mean(scores) - np.mean(baseline))}
    # With no spread at all, the seeds changed nothing, and a t-test would call any difference certain.
    if min(len(scores), len(baseline)) < 2 or np.ptp(scores) == np.ptp(baseline) == 0:
        return result | {"difference_interval": None, "p_student": None, "p_welch": None}
    with warnings.catch_warnings(action="ignore"):  # about precision, when one side's scores are all equal
        welch = stats.ttest_ind(scores, baseline, equal_var=False)
        student = stats.ttest_ind(scores, baseline, alternative="greater")
    interval = [float(bound) for bound in welch.confidence_interval(CONFIDENCE)]
    return result | {
        "difference_interval": interval,
        "p_student": float(student.pvalue),
        "p_welch": float(welch.pvalue),
    }


def paired_p_value(hits: np.ndarray, baseline: np.ndarray) -> float | None:
    """Two-sided, over questions: each has the share of runs that answered it rightly."""
    if len(hits) < 2:
        return None
    with warnings.catch_warnings(action="ignore"):
        return 1.0 if np.array_equal(hits, baseline) else float(stats.ttest_rel(hits, baseline).pvalue)


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Holm's step-down correction for testing several settings against one baseline."""
    ranked = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    adjusted, floor = list(p_values), 0.0
    for rank, (p, index) in enumerate(ranked):
        adjusted[index] = floor = max(floor, min(1.0, (len(ranked) - rank) * p))
    return adjusted
