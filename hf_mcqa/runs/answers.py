"""A model's answers: what one holds, how several combine, and how a run stores them and its metrics."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hf_mcqa.data import Question
from hf_mcqa.data.store import fingerprint
from hf_mcqa.data.writing import write_json_lines
from hf_mcqa.errors import DataError, ModelError

COMBINATIONS = ("probability", "logit", "vote")
# Weak runs that did learn lead by 0.03 or more, and collapsed ones by 0.004 or less.
_SMALLEST_LEAD, _CLEAR_GAIN = 0.01, 0.1
_TINY = np.finfo(np.float64).tiny
RESULTS_FILE = "all_results.json"


@dataclass(frozen=True, slots=True)
class Answer:
    id: str
    #: The index of the best choice, from 0, and its text.
    prediction: int
    choice: str
    probabilities: list[float]
    #: The model's scores, before its temperature and the softmax.
    scores: list[float]
    #: Whether the question had to be shortened.
    truncated: bool = False
    #: The indices of the choices that hold a word which the model's vocabulary lacks.
    unspelled: tuple[int, ...] = ()
    #: From a decoder, the choices that `acc` and `acc_norm` go by, whatever its own rule.
    by_rule: Mapping[str, int] = field(default_factory=dict)
    #: The `question_key` of what it answers.
    key: str = ""

    @classmethod
    def from_scores(
        cls,
        question: Question,
        scores: Sequence[float] | np.ndarray,
        truncated: bool = False,
        unspelled: tuple[int, ...] = (),
        by_rule: Mapping[str, int] | None = None,
        temperature: float = 1.0,
    ) -> "Answer":
        values = np.asarray(scores[: len(question.choices)], dtype=np.float64)
        if not np.isfinite(values).all():
            raise ModelError(f"The model's scores for question {question.id} are not finite. Try --dtype float32.")
        best = int(values.argmax())
        choice, probabilities = question.choices[best], softmax(values / temperature).tolist()
        key = question_key(question)
        return cls(question.id, best, choice, probabilities, values.tolist(), truncated, unspelled, by_rule or {}, key)

    @property
    def ranking(self) -> list[int]:
        """The choices' indices, the likeliest first."""
        return sorted(range(len(self.probabilities)), key=lambda choice: -self.probabilities[choice])

    def if_sure(self, min_probability: float) -> "Answer | Abstention":
        return self if max(self.probabilities) >= min_probability else Abstention(self)

    def to_dict(self, with_scores: bool = False) -> dict[str, Any]:
        row = {
            "id": self.id,
            "prediction": self.prediction,
            "choice": self.choice,
            "probabilities": _rounded(self.probabilities),
            "truncated": self.truncated,
        }
        if with_scores:
            row |= {"scores": _rounded(self.scores), "key": self.key}
        return row | {"unspelled": list(self.unspelled)} if self.unspelled else row


@dataclass(frozen=True, slots=True)
class Abstention:
    """Stands in for an answer whose probability is below --min_probability."""

    withheld: Answer
    prediction: None = None
    choice: None = None

    @property
    def id(self) -> str:
        return self.withheld.id

    @property
    def probabilities(self) -> list[float]:
        return self.withheld.probabilities

    def to_dict(self, with_scores: bool = False) -> dict[str, Any]:
        return self.withheld.to_dict(with_scores) | {"prediction": None, "choice": None}


@dataclass(frozen=True, slots=True)
class Unanswered:
    """Keeps the place, among the answers, of a row that holds no usable question."""

    id: str
    error: str
    prediction: None = None
    choice: None = None

    def to_dict(self, with_scores: bool = False) -> dict[str, Any]:
        return {"id": self.id, "prediction": None, "choice": None, "probabilities": [], "error": self.error}


type Reply = Answer | Abstention | Unanswered


def question_key(question: Question) -> str:
    """Tells whether two stored answers are to the same question, with its choices in the same order."""
    return fingerprint([question.context, question.stem, question.choices, question.blank])


def _rounded(values: Sequence[float]) -> list[float]:
    return [float(f"{value:.7g}") for value in values]


def softmax(scores: np.ndarray) -> np.ndarray:
    """Probabilities over the last axis. scipy's softmax would cost every command a slow import."""
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def have_collapsed(
    choices: Sequence[Sequence[str]], probabilities: Sequence[Sequence[float]], labels: Sequence[int | None]
) -> bool:
    """Whether these answers hardly depend on the question, and are not clearly better than a guess.

    That is so if all choices get nearly the same probability; or, where every question has the same choices, if each
    gets nearly the same in every question.
    """
    known = [(row, label) for row, label in enumerate(labels) if label is not None]
    right_texts = Counter(choices[row][label] for row, label in known)
    if len({tuple(sorted(texts)) for texts in choices}) == 1 and len(right_texts) > 1:
        table = np.array([np.array(row)[np.argsort(texts)] for texts, row in zip(choices, probabilities, strict=True)])
        lead = (table - table.mean(0)).max(-1).mean()
    else:
        lead = np.mean([max(row) - 1 / len(row) for row in probabilities])
    if lead >= _SMALLEST_LEAD or not known:
        return bool(lead < _SMALLEST_LEAD)
    commonest = max(*right_texts.values(), *Counter(label for _, label in known).values()) / len(known)
    guess = max(commonest, float(np.mean([1 / len(choices[row]) for row, _ in known])))
    gain = np.mean([np.argmax(probabilities[row]) == label for row, label in known]) - guess
    return bool(gain <= max(_CLEAR_GAIN, 3 * np.sqrt(guess * (1 - guess) / len(known))))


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
    unspelled = tuple(sorted({choice for answer in answers for choice in answer.unspelled}))
    return Answer.from_scores(question, scores, any(answer.truncated for answer in answers), unspelled)


def predictions_file(folder: Path, split: str) -> Path:
    return folder / f"{split}_predictions.jsonl"


def write_predictions(folder: Path, split: str, questions: Iterable[Question], answers: Iterable[Answer]) -> None:
    rows = (prediction_row(question, answer) for question, answer in zip(questions, answers, strict=True))
    write_json_lines(predictions_file(folder, split), rows)


def prediction_row(question: Question, answer: Answer) -> dict[str, Any]:
    asked = {"label": question.label, "question": question.stem, "choices": list(question.choices)}
    return answer.to_dict() | asked | {"key": question_key(question)}


def read_results(folder: Path) -> dict[str, Any]:
    return json.loads((folder / RESULTS_FILE).read_text(encoding="utf-8"))


def read_predictions(folder: Path, split: str) -> list[dict[str, Any]]:
    file = predictions_file(folder, split)
    try:
        with file.open(encoding="utf-8") as lines:
            return [json.loads(line) for line in lines]
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read {file}: {error}. Is {folder} a finished run with {split} data?") from None
