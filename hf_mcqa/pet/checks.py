"""What a PET run tells its user about the labels: how they were read, and whether the answers look sane."""

import logging
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from hf_mcqa.errors import DataError
from hf_mcqa.pet.task_file import TaskFile
from hf_mcqa.runs.verdict import wilson_interval

logger = logging.getLogger(__name__)

_FEWEST_TO_CONTRADICT, _CLEAR_FIT = 4, 0.75
#: A label is predicted far too often if its odds are so many times those among the labelled examples.
_TOO_LIKELY = 5.0


def describe_labels(task: TaskFile, first_number: int | None) -> str:
    """Each label as the file writes it, with its words. `first_number` is the first label's, if they are numbered."""
    assert task.form
    lines = ["Labels, and the words that stand for them:"]
    for index, label in enumerate(task.form.labels):
        words = dict.fromkeys(word for prompt in task.prompts for word in (prompt.verbalizer or {})[label])
        number = "" if first_number is None else f"{first_number + index} = "
        lines.append(f"  {number}{label}: {', '.join(words)}")
    return "\n".join(lines)


def check_numbering(classes: Sequence[str], first_number: int, labels: np.ndarray, logits: np.ndarray) -> None:
    """Stop if the untrained patterns, whose `logits` these are, clearly read the numbered `labels` in another order."""
    if len(labels) < max(_FEWEST_TO_CONTRADICT, 2 * len(classes)):
        return
    confusion = np.zeros((len(classes), len(classes)))
    np.add.at(confusion, (labels, (logits - logits.mean(0)).argmax(-1)), 1 / len(labels))
    numbers, meanings = linear_sum_assignment(confusion, maximize=True)
    as_read, at_best = confusion.trace(), confusion[numbers, meanings].sum()
    if at_best >= _CLEAR_FIT and as_read <= at_best / 2:
        order = ", ".join(f"{first_number + n} = {classes[m]}" for n, m in zip(numbers, meanings, strict=True))
        raise DataError(
            f"The labels' numbers seem to mean {order}: the untrained patterns agree with that in {at_best:.0%} of the "
            f"examples, and with the verbalizer's order in {as_read:.0%}. Reorder the verbalizer, or name its labels "
            'by their numbers, as in {"0": terrible, "1": great}.'
        )


def warn_of_lopsided_answers(classes: Sequence[str], labels: np.ndarray, predictions: np.ndarray) -> None:
    """Compare the `predictions` for the pool with the labelled examples' `labels`."""
    counts = np.bincount(predictions, minlength=len(classes))
    expected = (np.bincount(labels, minlength=len(classes)) + 1) / (len(labels) + len(classes))
    for name, count, usual in zip(classes, counts, expected, strict=True):
        share = count / len(predictions)
        if not count:
            logger.warning("No unlabelled example got the label %s. Label more of it, or give it other words.", name)
        elif share * (1 - usual) > _TOO_LIKELY * usual * (1 - share):
            logger.warning(
                "%.0f%% of the unlabelled examples got the label %s, far more than of the labelled ones. Unless it is "
                "that common, label more of the others, or give it other words.",
                *(100 * share, name),
            )


def estimate(labels: np.ndarray, predictions: np.ndarray) -> dict[str, object]:
    """A run's results on its quality, from `predictions` for the labelled examples that did not learn from them."""
    share = float((predictions == labels).mean())
    low, high = wilson_interval(share, len(labels))
    verdict = (
        f"There is no validation file, so this is an estimate. Before any training, {share:.0%} of the {len(labels):,} "
        f"labelled examples were answered rightly (95% interval: {100 * low:.0f} to {100 * high:.0f}), each without "
        "its own label. Training usually adds to that."
    )
    return {"estimated_accuracy": share, "estimated_accuracy_interval": [low, high], "verdict": verdict}
