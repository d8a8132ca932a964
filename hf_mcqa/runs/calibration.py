"""Making probabilities mean what they say, and measuring whether they do."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from hf_mcqa.runs.answers import softmax

_LOG_TEMPERATURES = np.linspace(-3, 4, 281)
# A prior on the temperature's logarithm. Without one, a few easy questions would make every answer certain.
_PRIOR_SPREAD = 0.7
_BINS = 10
_CONFIDENCE_EDGES = (0.0, 0.5, 0.7, 0.9, 0.99, 1.0)
_COVERAGES = (1.0, 0.9, 0.75, 0.5, 0.25, 0.1)


def fit_temperature(scores: Sequence[Sequence[float]], labels: Sequence[int], noise: float = 0.0) -> float:
    """The number to divide `scores` by, so that their softmax best predicts the `labels`, of which a share of `noise`
    may be random."""
    table = np.full((len(scores), max(map(len, scores), default=1)), -np.inf)
    for row, own in zip(table, scores, strict=True):
        row[: len(own)] = own
    rows, by_chance = np.arange(len(table)), 1 / np.array(list(map(len, scores)))

    def misfit(log_temperature: float) -> float:
        right = softmax(table / np.exp(log_temperature))[rows, list(labels)]
        likelihoods = ((1 - noise) * right + noise * by_chance).clip(min=1e-300)
        return (log_temperature / _PRIOR_SPREAD) ** 2 / 2 - np.log(likelihoods).sum()

    return float(np.exp(min(_LOG_TEMPERATURES, key=misfit)))


def calibration_error(confidences: np.ndarray, hits: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over ten equally wide bins of confidence.

    >>> calibration_error(np.array([0.75] * 4), np.array([True, True, False, False]))
    0.25
    """
    bins = np.minimum(confidences * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidences - hits)).sum() / len(hits))


def accuracy_by_confidence(confidences: np.ndarray, hits: np.ndarray) -> list[dict[str, Any]]:
    """How far the best choice's probability can be trusted."""
    bins = np.digitize(confidences, _CONFIDENCE_EDGES[1:-1])
    return [
        {"from": low, "to": high, "n": int((bins == index).sum()), "accuracy": float(hits[bins == index].mean())}
        for index, (low, high) in enumerate(pairwise(_CONFIDENCE_EDGES))
        if (bins == index).any()
    ]


def accuracy_by_coverage(confidences: np.ndarray, hits: np.ndarray) -> list[dict[str, Any]]:
    """What answering only the surest questions gives, each share with the --min_probability that does so."""
    limits = (np.quantile(confidences, 1 - share, method="lower") for share in _COVERAGES)
    return [above(float(limit), confidences, hits) for limit in dict.fromkeys(np.floor(1e4 * x) / 1e4 for x in limits)]


def above(min_probability: float, confidences: np.ndarray, hits: np.ndarray) -> dict[str, Any]:
    """The share of questions that are answered with at least this probability, and the accuracy on those."""
    is_answered = confidences >= min_probability
    accuracy = float(hits[is_answered].mean()) if is_answered.any() else None
    return {"min_probability": min_probability, "coverage": float(is_answered.mean()), "accuracy": accuracy}
