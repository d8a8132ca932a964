"""Metrics, as an `evaluate.Metric` that needs no network. Import this late: `evaluate` takes seconds to load."""

import tempfile
from collections.abc import Sequence
from typing import Any

import datasets
import evaluate
import numpy as np

from hf_mcqa.data import Question
from hf_mcqa.data.classification import RecordForm


class ChoiceMetrics(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        features = datasets.Features({"predictions": datasets.Value("int32"), "references": datasets.Value("int32")})
        return evaluate.MetricInfo(description="Accuracy and macro F1.", citation="", features=features)

    def _compute(self, predictions: list[int], references: list[int], macro_f1: bool = False) -> dict[str, float]:
        guessed, right = np.array(predictions), np.array(references)
        scores = {"accuracy": float((guessed == right).mean())}
        if macro_f1:
            classes = np.union1d(guessed, right)[:, None]
            hits = ((guessed == classes) & (right == classes)).sum(1)
            scores["macro_f1"] = float((2 * hits / ((guessed == classes).sum(1) + (right == classes).sum(1))).mean())
        return scores


def score_predictions(predictions: np.ndarray, labels: np.ndarray, macro_f1: bool = False) -> dict[str, float]:
    # Even in memory, evaluate makes a cache folder; the user's home may be read-only.
    with tempfile.TemporaryDirectory() as cache:
        metric = ChoiceMetrics(keep_in_memory=True, cache_dir=cache, seed=0)
        return metric.compute(predictions=predictions.tolist(), references=labels.tolist(), macro_f1=macro_f1)


def score_task(questions: Sequence[Question], predictions: np.ndarray, form: RecordForm | None) -> dict[str, Any]:
    """Accuracy, and what a PET task asks for: its metric, and the same for each of its groups."""
    labels, wants_f1 = np.array([question.label for question in questions]), bool(form and form.metric == "macro_f1")
    scores: dict[str, Any] = score_predictions(predictions, labels, wants_f1)
    if form and form.group_by:
        groups = np.array([question.columns.get(form.group_by, "") for question in questions])
        scores["groups"] = {}
        for group in np.unique(groups):
            rows = groups == group
            of_group = score_predictions(predictions[rows], labels[rows], wants_f1)
            scores["groups"][str(group)] = of_group | {"n": int(rows.sum())}
    return scores
