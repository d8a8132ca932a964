"""Intervals and tests, from scipy. None stands for what the data cannot give, such as a spread from one run."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

CONFIDENCE = 0.95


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
