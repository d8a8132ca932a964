"""From several models' scores to what may be wrong with each question."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hf_mcqa.audit.giveaways import has_far_longer_key, length_gives_keys_away
from hf_mcqa.data import Question
from hf_mcqa.data.splits import have_conflicting_keys, repeated
from hf_mcqa.runs.answers import softmax
from hf_mcqa.runs.calibration import fit_temperature

#: Each reason, with its words in a spreadsheet.
REASONS = {
    "unusable": "it cannot be read",
    "no_key": "it has no usable key",
    "wrong_key": "the models prefer another choice",
    "conflicting_duplicate": "the same question stands elsewhere with another key",
    "repeated_choice": "two choices are the same",
    "two_answers": "a second choice seems as good as the key",
    "longest_choice": "the key is far longer than the other choices",
}
_CERTAIN_FAULTS = {"unusable", "no_key", "conflicting_duplicate", "repeated_choice"}
#: The share of keys that are taken to be random when the probabilities are calibrated on them.
_NOISE = 0.05
_UNLIKELY, _LIKELY = 0.2, 0.5
_PLAUSIBLE, _PLAUSIBLE_TO_EACH, _ONE_OF_TWO = 0.3, 0.15, 0.9

#: One model's scores, a row for each question.
type Scores = Sequence[Sequence[float]]


@dataclass(frozen=True)
class Finding:
    id: str
    reasons: list[str]
    key_probability: float | None = None
    #: The likeliest choice beside the key, by its index from 0.
    runner_up: int | None = None
    question: Question | None = None
    #: Why the row or its key cannot be used.
    error: str = ""

    @property
    def suggested(self) -> int | None:
        """The choice that may be right in the key's place, or as well."""
        return self.runner_up if {"no_key", "wrong_key", "two_answers"} & set(self.reasons) else None

    @property
    def order(self) -> tuple[bool, float]:
        """The most suspect come first: keys that are unlikely, then faults that need no model to be seen."""
        probability = 1.0 if self.key_probability is None else self.key_probability
        return not self.reasons, min(probability, _UNLIKELY) if _CERTAIN_FAULTS & set(self.reasons) else probability

    def to_dict(self) -> dict[str, Any]:
        probability = self.key_probability and float(f"{self.key_probability:.4g}")
        row = {"id": self.id, "reasons": self.reasons, "key_probability": probability, "suggested": None}
        if question := self.question:
            row["suggested"] = None if self.suggested is None else question.choices[self.suggested]
            row |= {"key": question.answer, "question": question.stem, "choices": list(question.choices)}
        return row | {"error": self.error} if self.error else row


def find_faults(questions: Sequence[Question], opinions: Sequence[Scores]) -> list[Finding]:
    """A finding for each question, in their order."""
    questions = list(questions)
    each = [_calibrated(questions, scores) for scores in opinions]
    # One confident model is often wrong. In the mean of their logarithms, a key is unlikely if no model backs it.
    together = _calibrated(questions, [np.mean(np.log(rows), axis=0) for rows in zip(*each, strict=True)])
    groups = (group for group in repeated(questions) if have_conflicting_keys(questions[index] for index in group))
    conflicting = {index for group in groups for index in group}
    length_matters = length_gives_keys_away([question for question in questions if question.label is not None])
    findings = []
    for index, (question, probabilities, *views) in enumerate(zip(questions, together, *each, strict=True)):
        finding = _judged(question, probabilities, views)
        holds = {
            "conflicting_duplicate": index in conflicting,
            "repeated_choice": len(set(question.choices)) < len(question.choices),
            "longest_choice": length_matters and question.label is not None and has_far_longer_key(question),
        }
        findings.append(replace(finding, reasons=finding.reasons + [reason for reason, does in holds.items() if does]))
    return findings


def _judged(question: Question, together: np.ndarray, views: Sequence[np.ndarray]) -> Finding:
    """What the models make of a question: `together`, and each by its own view."""
    key, is_key = question.label, np.array([text == question.answer for text in question.choices])
    rival = None if is_key.all() else int(np.where(is_key, -1, together).argmax())
    if key is None:
        return Finding(question.id, ["no_key"], None, rival, question)
    probability, reasons = float(together[is_key].sum()), []  # a choice that stands twice shares its probability
    if rival is not None:
        all_prefer_it = together[rival] >= _LIKELY and all(view[rival] > view[key] for view in views)
        if all_prefer_it and probability < _UNLIKELY:
            reasons.append("wrong_key")
        elif _are_both_plausible([key, rival], together, views):
            reasons.append("two_answers")
    return Finding(question.id, reasons, probability, rival, question)


def _are_both_plausible(pair: list[int], together: np.ndarray, views: Sequence[np.ndarray]) -> bool:
    """Whether the models are sure that it is one of these two, and none knows which. With two choices they always
    are."""
    is_a_tie = together[pair].min() >= _PLAUSIBLE and all(view[pair].min() >= _PLAUSIBLE_TO_EACH for view in views)
    return len(together) > 2 and is_a_tie and together[pair].sum() >= _ONE_OF_TWO


def _calibrated(questions: Sequence[Question], scores: Sequence[Any]) -> list[np.ndarray]:
    """Probabilities at the temperature that suits the file's own keys. So a model that knows little says little."""
    known = [(row, q.label) for row, q in zip(scores, questions, strict=True) if q.label is not None]
    temperature = fit_temperature([row for row, _ in known], [label for _, label in known], _NOISE)
    return [softmax(np.asarray(row) / temperature).clip(min=1e-12) for row in scores]
