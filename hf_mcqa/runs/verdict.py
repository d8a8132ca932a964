"""Whether training helped, in figures and in plain words. Every interval is at 95%."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hf_mcqa.data import Question

_Z = 1.959964
#: A change that is known less closely than this may hide a gain worth having.
_USEFUL_MARGIN = 0.05
_SCORES = {"chance": "eval_chance", "before training": "eval_accuracy_before", "after training": "eval_accuracy"}
NOT_JUDGED = {"verdict": "With no validation questions, there is no telling whether training helped."}


def judge(
    questions: Sequence[Question], before: np.ndarray, after: np.ndarray, trained_on: int = 0, chose_model: bool = False
) -> dict[str, Any]:
    """What a run's results say of its validation `questions`. `before` and `after` tell which it answered rightly.

    It has been `trained_on` so many of them, and `chose_model` says that they picked its checkpoint.
    """
    count, chance = len(questions), chance_of(questions)
    results: dict[str, Any] = {}
    for name, share in zip(_SCORES.values(), (chance, float(before.mean()), float(after.mean())), strict=True):
        results |= {name: share, f"{name}_interval": wilson_interval(share, count)}
    gain, (low, high) = float(after.mean() - before.mean()), gain_interval(before, after)

    change = f"{100 * gain:+.1f} points ({100 * low:+.1f} to {100 * high:+.1f})"
    is_unclear = low <= 0 <= high and (high - low) / 2 > _USEFUL_MARGIN
    if is_unclear:
        sentences = [
            f"There are too few validation questions ({count:,}) to tell whether training helped: {change}.",
            "Name a --validation_file with more, or raise --validation_split.",
        ]
    elif low > 0:
        sentences = [f"Training helped: {change}."]
    elif high < 0:
        sentences = [f"Training made the model worse: {change}.", "Check the labels, or lower --learning_rate."]
    else:
        sentences = [f"Training did not clearly help: {change}."]
    if not is_unclear and results["eval_accuracy_interval"][0] <= chance:
        sentences.append("The model is not clearly better than guessing.")
    if trained_on:
        sentences.append(f"It was trained on {trained_on:,} of the validation questions, which flatters it.")
    if chose_model:
        sentences.append("The validation questions also chose the checkpoint, so expect a little less on new ones.")
    return results | {"eval_gain": gain, "eval_gain_interval": [low, high], "verdict": " ".join(sentences)}


def verdict_lines(results: Mapping[str, Any]) -> Iterator[str]:
    """The verdict among a run's `results`, if they have one, as the summary shows it."""
    for label, name in _SCORES.items():
        if interval := results.get(f"{name}_interval"):
            yield f"{label:26}{results[name]:.1%} (95% interval: {100 * interval[0]:.1f} to {100 * interval[1]:.1f})"
    if "verdict" in results:
        yield results["verdict"]


def wilson_interval(share: float, count: int) -> list[float]:
    """Wilson's interval for a `share` of `count` questions. Like the next, it spares every run the import of scipy."""
    pull = _Z**2 / count
    centre = (share + pull / 2) / (1 + pull)
    margin = _Z * math.sqrt(share * (1 - share) / count + pull / (4 * count)) / (1 + pull)
    return [max(centre - margin, 0.0), min(centre + margin, 1.0)]


def gain_interval(before: np.ndarray, after: np.ndarray) -> tuple[float, float]:
    """Bonett and Price's (2012) interval for the change in accuracy on the same questions."""
    count = len(before) + 2
    won, lost = (int((after & ~before).sum()) + 1) / count, (int((before & ~after).sum()) + 1) / count
    margin = _Z * math.sqrt((won + lost - (won - lost) ** 2) / count)
    return max(won - lost - margin, -1.0), min(won - lost + margin, 1.0)


def chance_of(questions: Sequence[Question]) -> float:
    """What guessing gets. Where every question has the same choices, the guess is the commonest answer."""
    if len(questions) > 1 and len({frozenset(question.choices) for question in questions}) == 1:
        return max(Counter(question.answer for question in questions).values()) / len(questions)
    return float(np.mean([1 / len(question.choices) for question in questions]))
