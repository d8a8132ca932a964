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

from hf_mcqa.data import Question, Source
from hf_mcqa.errors import DataError, SettingsError
from hf_mcqa.inference.options import PredictOptions
from hf_mcqa.runs.identity import NO_LORA, changes
from hf_mcqa.runs.verdict import chance_of
from hf_mcqa.study.runs import Run, align, find_runs, score_afresh

FORMAT = 1
TESTS = ("p_student", "p_welch", "p_paired", "p_same_seeds")
CONFIDENCE = 0.95
_ALPHA = 1 - CONFIDENCE


def run_compare(
    folders: Sequence[str | os.PathLike[str]],
    split: str = "eval",
    validation: Source | None = None,
    options: PredictOptions | None = None,
) -> dict[str, Any]:
    """Each folder is a run, or holds one setting's runs. The first is the baseline. With `validation` questions, the
    runs' models answer those in place of their own; any other model may then be named too."""
    if len({Path(folder).resolve() for folder in folders}) < max(len(folders), 2):
        raise SettingsError("Name two or more different folders; the first is the baseline.")
    if validation is None:
        groups = {str(folder): find_runs(Path(folder), split) for folder in folders}
    else:
        groups = {str(folder): score_afresh(str(folder), validation, options or PredictOptions()) for folder in folders}
    report = compare(groups)
    return report | {"disagreements": _disagreements(*groups.values())} if len(groups) == 2 else report


def _disagreements(*sides: list[Run]) -> list[dict[str, Any]]:
    """The questions that the two sides answer differently, each by the mean probabilities of its runs."""
    listed = []
    for index, row in enumerate(sides[0][0].rows):
        choices = [np.mean([run.rows[index]["probabilities"] for run in side], axis=0).argmax() for side in sides]
        if choices[0] != choices[1]:
            key = None if row["label"] is None else row["choices"][row["label"]]
            text = next(filter(None, (side[0].rows[index].get("question") for side in sides)), "")  # 0.1.0 kept none
            listed.append(
                {"id": row["id"], "question": text, "key": key, "answers": [row["choices"][c] for c in choices]}
            )
    return listed


def compare(
    groups: Mapping[str, list[Run]], failures: Sequence[str] = (), about: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """The report on groups of runs, the first the baseline. Each p-value is corrected for the number of the others.
    `about` names the baseline's model and data."""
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
        _keep_within(settings[-1], "interval", 0, 1)
        if group and baseline and group is not baseline:
            shares = (np.mean([run.hits for run in side], axis=0) for side in (group, baseline))
            settings[-1] |= compare_seeds(scores, settings[0]["scores"]) | {"p_paired": paired_p_value(*shares)}
            settings[-1] |= {"p_same_seeds": _same_seeds_p_value(group, baseline), "changes": _changes(group, baseline)}
            _keep_within(settings[-1], "difference_interval", -1, 1)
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
    labelled = [row for row in runs[0].rows if row["label"] is not None]
    chance = chance_of([Question(row["key"], row["choices"], row["label"]) for row in labelled])
    model = runs[0].identity.get("model_name_or_path")
    about = about or ({"model": model} if model else {})
    return {"conclusion": " ".join(sentences), "about": dict(about), "chance": chance} | report


def _keep_within(setting: dict[str, Any], name: str, low: float, high: float) -> None:
    """With few seeds, a t interval reaches past what an accuracy can be."""
    if setting.get(name):
        setting[name] = np.clip(setting[name], low, high).tolist()


def _changes(group: list[Run], baseline: list[Run]) -> dict[str, Any]:
    """The flags in which a setting differs from the baseline. Files are known only by digests, which say nothing."""
    ours = group[0].identity
    names = [name for name in changes(baseline[0].identity, ours) if name not in ("seed", NO_LORA, "vat_scale")]
    is_digest = {name: " " in name or name in ("teacher", "shots_file", "task") for name in names}
    return {f"other {name}" if is_digest[name] else name: "" if is_digest[name] else ours[name] for name in names}


def _same_seeds_p_value(group: list[Run], baseline: list[Run]) -> float | None:
    """Two-sided, over the pairs of runs that share a seed, and with it their order of questions and their new head."""
    ours, theirs = ({run.identity.get("seed"): run.hits.mean() for run in side} for side in (group, baseline))
    seeds = [seed for seed in ours if seed is not None and seed in theirs]
    gains = [ours[seed] - theirs[seed] for seed in seeds]
    if len(gains) < 2 or np.ptp(gains) < 1e-12:  # with no spread, any gain would be called certain
        return None
    return float(stats.ttest_1samp(gains, 0).pvalue)


def _verdict(setting: dict[str, Any], baseline: str) -> str:
    """A sentence on one setting. A gain is real only if it stands out from the choice of both seeds and questions."""
    gap = f"{abs(100 * setting['difference']):.1f} points {'below' if setting['difference'] < 0 else 'above'}"
    is_tie = gap.startswith("0.0 ")
    start = f"{setting['name']} scores {'the same as' if is_tie else gap} {baseline}"
    if setting["p_welch"] is None:
        return f"{start}, but without several differing seeds on each side nothing can be concluded."
    if is_tie:
        return f"{start}."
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
