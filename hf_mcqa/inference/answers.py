"""A model's answer to a question."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hf_mcqa.data import Question
from hf_mcqa.errors import ModelError

COMBINATIONS = ("probability", "logit", "vote")
_TINY = np.finfo(np.float64).tiny


@dataclass(frozen=True, slots=True)
class Answer:
    id: str
    #: The index of the best choice, from 0, and its text.
    prediction: int
    choice: str
    probabilities: list[float]
    #: The model's scores before the softmax.
    scores: list[float]
    #: Whether the question had to be shortened.
    truncated: bool = False

    @classmethod
    def from_scores(cls, question: Question, scores: Sequence[float] | np.ndarray, truncated: bool = False) -> "Answer":
        values = np.asarray(scores[: len(question.choices)], dtype=np.float64)
        if not np.isfinite(values).all():
            raise ModelError(f"The model's scores for question {question.id} are not finite. Try --dtype float32.")
        best = int(values.argmax())
        return cls(question.id, best, question.choices[best], softmax(values).tolist(), values.tolist(), truncated)

    def to_dict(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "prediction": self.prediction,
            "choice": self.choice,
            "probabilities": [float(f"{probability:.7g}") for probability in self.probabilities],
            "truncated": self.truncated,
        }


def softmax(scores: np.ndarray) -> np.ndarray:
    """Over the last axis. scipy's would cost every command a slow import."""
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def combine(question: Question, answers: Sequence[Answer], method: str = "probability") -> Answer:
    """Several models' answers as one: by mean probability, mean logit, or vote with ties going to the more probable."""
    probabilities = np.array([answer.probabilities for answer in answers])
    if method == "logit":  # log-probabilities differ from logits by a constant for each model
        scores = np.log(probabilities.clip(_TINY)).mean(0)
    else:
        shares = probabilities.mean(0)
        if method == "vote":
            shares = np.bincount([a.prediction for a in answers], minlength=len(shares)) + 1e-6 * shares
        scores = np.log(shares.clip(_TINY))
    return Answer.from_scores(question, scores, any(answer.truncated for answer in answers))
