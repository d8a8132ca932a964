"""Which examples a member learns from, and how members' scores are combined. Plain arrays throughout."""

from collections.abc import Sequence

import numpy as np

from hf_mcqa.runs.answers import softmax

_TEACHER_SHARE = 0.25
_FIRST_DRAW_FROM = 100


def quotas(total: int, proportions: np.ndarray) -> np.ndarray:
    """Whole numbers in these proportions that sum to `total`."""
    exact = total * proportions / proportions.sum()
    counts = np.floor(exact).astype(int)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    return counts


def draw_evenly(labels: Sequence[int], count: int, rng: np.random.Generator) -> list[int]:
    """`count` indices, as even over the labels as their numbers allow."""
    order = rng.permutation(len(labels))
    shuffled = np.asarray(labels)[order]
    turn = np.zeros(len(labels), dtype=int)
    for label in np.unique(shuffled):
        turn[shuffled == label] = np.arange((shuffled == label).sum())
    return sorted(order[np.argsort(turn, kind="stable")[:count]].tolist())


def mean_logits(scores: Sequence[np.ndarray], weights: Sequence[float]) -> np.ndarray:
    return np.average(scores, axis=0, weights=weights if sum(weights) > 0 else None)


def pick_teachers(member: int, members: int, rng: np.random.Generator) -> list[int]:
    """A random quarter of the other members, and at least one."""
    others = [index for index in range(members) if index != member] or [member]
    return rng.choice(others, max(1, int(_TEACHER_SHARE * len(others))), replace=False).tolist()


def draw_by_label(logits: np.ndarray, wanted: np.ndarray, rng: np.random.Generator, is_first: bool) -> dict[int, int]:
    """{pool index: label}, with `wanted[label]` of each, drawn in proportion to the teachers' confidence.

    A label that is predicted too seldom, or never, takes the records that are most probable for it; so does every
    label in the first draw of a run with no labelled examples.
    """
    probabilities = softmax(logits.astype(np.float64))
    predicted = probabilities.argmax(-1)
    chosen: dict[int, int] = {}
    free = np.ones(len(logits), dtype=bool)
    for label in np.argsort(np.bincount(predicted, minlength=len(wanted)), kind="stable"):  # the scarcest first
        candidates = np.flatnonzero(free & (predicted == label))
        if is_first or len(candidates) < wanted[label]:
            ranked = np.flatnonzero(free)[np.argsort(-probabilities[free, label], kind="stable")]
            # The paper's 100 assumes a pool of thousands a label; of a small one that would be most.
            most_probable = min(_FIRST_DRAW_FROM, len(logits) // (5 * len(wanted))) if is_first else 0
            candidates = ranked[: max(wanted[label], most_probable)]
        picked = _by_confidence(candidates, probabilities[candidates, label], wanted[label], rng)
        free[picked] = False
        chosen |= dict.fromkeys(picked.tolist(), int(label))
    return chosen


def draw_confident(logits: np.ndarray, count: int, rng: np.random.Generator) -> dict[int, int]:
    """The same for questions, whose choices are no classes to balance."""
    picked = _by_confidence(np.arange(len(logits)), softmax(logits.astype(np.float64)).max(-1), count, rng)
    return {index: int(logits[index].argmax()) for index in picked.tolist()}


def _by_confidence(candidates: np.ndarray, confidence: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    if count >= len(candidates):
        return candidates
    weights = confidence + 1e-12
    return rng.choice(candidates, count, replace=False, p=weights / weights.sum())
