"""Learning from the pool itself: its answers give each label's centroid, and its usual pattern scores.

Ten examples say little of where a label lies, and its word may fit another label's texts too. The two views seldom make
the same mistake, so a few rounds of fitting both to their joint answers, as in EM, mend many.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hf_mcqa.runs.answers import softmax

# Many more rounds would find the pool's own clusters, whatever the labels mean.
_ROUNDS = 8
#: Standardised scores over this give an example's share in each label.
_TEMPERATURE = 0.3
#: So much of a label's log share is put down to the patterns' errors, and not to its being common or rare.
_SHARE_NOISE = 0.2
_RAREST, _SHRINKAGE, _LEAST_CORRELATION = 0.01, 0.05, 0.4


class Views(NamedTuple):
    """A set of examples, as the sentence model and the patterns see it."""

    #: [examples, hidden], of length 1.
    vectors: np.ndarray
    #: [examples, labels]
    logits: np.ndarray


class Refinement:
    def __init__(self, pool: Views, first_scores: np.ndarray, known_sums: np.ndarray) -> None:
        """`known_sums` is each label's sum of the vectors of its labelled examples, [labels, hidden]."""
        self.pool, self._known_sums = pool, known_sums
        self._shares = softmax(standardised(first_scores) / _TEMPERATURE)
        # Fitted afresh in each round, the labels' sizes would run away; left out, a common label would be split up.
        self._prior = _TEMPERATURE * _log_sizes(self._shares)
        for _ in range(_ROUNDS - 1):
            self._shares = softmax(self.scores(pool) / _TEMPERATURE)

    @property
    def sums(self) -> np.ndarray:
        """Each label's sum of vectors, the pool's included."""
        return self._known_sums + self._shares.T @ self.pool.vectors

    def scores(self, examples: Views) -> np.ndarray:
        """[examples, labels], with a spread of about 1."""
        return self._both(examples) / spread(self._both(self.pool)) + self._prior

    def cosines(self, examples: Views) -> np.ndarray:
        """With each label's centroid. An example of the pool is left out of them."""
        sums = self.sums
        own = self._shares if examples is self.pool else 0.0
        products = examples.vectors @ sums.T
        squared_lengths = np.square(sums).sum(-1) - 2 * own * products + np.square(own)
        return (products - own) / np.sqrt(squared_lengths.clip(min=1e-12))

    @property
    def rests_on_both_views(self) -> bool:
        """One view alone has nothing to correct it, and drifts."""
        return min(self._correlation(score(self.pool)) for score in self._scorers) > _LEAST_CORRELATION

    @property
    def _scorers(self) -> list[Callable[[Views], np.ndarray]]:
        """One for each view."""
        return [self.cosines, self._discriminant]

    def _both(self, examples: Views) -> np.ndarray:
        """The less a view tells of the pool's answers, the less it counts."""
        total = np.zeros_like(examples.logits)
        for score in self._scorers:
            usual = score(self.pool)
            total += self._correlation(usual) ** 2 * _centred(score(examples)) / spread(usual)
        return total

    def _correlation(self, scores: np.ndarray) -> float:
        """Between the pool's answers and those by these `scores`."""
        answers = self._shares - self._shares.mean(0)
        told = np.eye(scores.shape[1])[scores.argmax(-1)]
        told -= told.mean(0)
        return max((answers * told).sum(), 0) / max(np.linalg.norm(answers) * np.linalg.norm(told), 1e-9)

    def _discriminant(self, examples: Views) -> np.ndarray:
        """Linear discriminant analysis of the patterns' logits: how like each label's usual logits they are."""
        logits, sizes = _centred(self.pool.logits), self._shares.sum(0) + 1e-6
        means = self._shares.T @ logits / sizes[:, None]
        covariance = (logits.T @ logits - (means.T * sizes) @ means) / len(logits)
        ridge = max(_SHRINKAGE * covariance.diagonal().mean(), 1e-9)
        weights = np.linalg.solve(covariance + ridge * np.eye(len(covariance)), means.T)
        return _centred(examples.logits) @ weights - (means * weights.T).sum(-1) / 2


def _log_sizes(shares: np.ndarray) -> np.ndarray:
    """How much more or less common than the average each label is."""
    logarithms = np.log(shares.mean(0) * shares.shape[1] + _RAREST)
    return _centred(logarithms - logarithms.clip(-_SHARE_NOISE, _SHARE_NOISE))


def spread(scores: np.ndarray) -> float:
    return max(float(_centred(scores).std()), 1e-6)


def standardised(scores: np.ndarray) -> np.ndarray:
    return _centred(scores) / spread(scores)


def _centred(scores: np.ndarray) -> np.ndarray:
    return scores - scores.mean(-1, keepdims=True)
