"""`hf-mcqa ensemble`: finished runs combined from their saved answers, without loading a model."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hf_mcqa.data import Question
from hf_mcqa.errors import SettingsError
from hf_mcqa.runs.answers import COMBINATIONS, Answer, combine
from hf_mcqa.study.runs import align, find_runs


def run_ensemble(
    folders: Sequence[str | os.PathLike[str]], method: str = "probability", split: str = "eval"
) -> tuple[dict[str, Any], list[Answer]]:
    """The ensemble's metrics and its answers. Each folder is a run, or holds several."""
    runs = [run for folder in folders for run in find_runs(Path(folder), split)]
    if len(runs) < 2 or method not in COMBINATIONS:
        raise SettingsError(f"An ensemble needs two or more runs, and one of the methods {', '.join(COMBINATIONS)}.")
    align(runs)
    answers, hits = [], []
    for rows in zip(*(run.rows for run in runs), strict=True):
        question = Question(rows[0]["key"], rows[0]["choices"], id=rows[0]["id"])
        members = [Answer(r["id"], r["prediction"], r["choice"], r["probabilities"], [], r["truncated"]) for r in rows]
        answers.append(combine(question, members, method))
        if rows[0]["label"] is not None:
            hits.append(answers[-1].prediction == rows[0]["label"])
    metrics: dict[str, Any] = {"method": method, "runs": len(runs), "n": len(answers)}
    if hits:
        scores = [float(run.hits.mean()) for run in runs]
        metrics |= {
            "accuracy": float(np.mean(hits)),
            "mean_run_accuracy": float(np.mean(scores)),
            "run_accuracies": scores,
        }
    return metrics, answers
