"""Whose scores label the pool: the last generation's, and beside them a sentence model's centroids."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hf_mcqa.pet.centroids import Centroids
from hf_mcqa.pet.generations import Generation
from hf_mcqa.pet.options import PetOptions
from hf_mcqa.pet.refining import Refinement, Views, spread, standardised
from hf_mcqa.tasks.pattern_text import Prompt

#: With more labelled examples than this for each label, trained members need less and less help.
_FEW_A_LABEL = 20
#: The fewest unlabelled examples a label on which scores are refined.
_SMALLEST_POOL = 10
_SMALLEST_MARGIN, _CENTRING_ROUNDS = 0.05, 3


@dataclass
class Committee:
    generations: list[Generation]
    centroids: Centroids | None
    labels: np.ndarray
    options: PetOptions

    def logits(self, name: str) -> np.ndarray:
        """The scores on the set `name`."""
        mixed = self.mixed_logits(name)
        if self.refinement is None:
            return mixed
        refined = spread(self.mixed_logits("pool")) * self.refinement.scores(self._views[name])
        return self._scarcity * refined + (1 - self._scarcity) * mixed

    def mixed_logits(self, name: str) -> np.ndarray:
        """The patterns' and the centroids' scores, before they are refined on the pool."""
        patterns = self._pattern_logits(name)
        if self.centroids is None:
            return patterns
        # Their offset and both scales are taken on the pool, so that every set is scored by one rule.
        reference = "pool" if len(self.centroids.vectors["pool"]) else name
        usual = self._pattern_logits(reference)
        offset = self._scarcity * _mean_over_classes(usual) * (not self.options.centre_logits)
        centroids = self.centroids.scores(name) * spread(usual - offset) / spread(self.centroids.scores(reference))
        return (1 - self.centroid_share) * (patterns - offset) + self.centroid_share * centroids

    @cached_property
    def refinement(self) -> Refinement | None:
        """None with no sentence model, too small a pool, or a view that knows nothing."""
        if not self.centroids or len(self.centroids.vectors["pool"]) < _SMALLEST_POOL * len(self.centroids.classes):
            return None
        refinement = Refinement(self._views["pool"], self.mixed_logits("pool"), self.centroids.sums())
        return refinement if refinement.rests_on_both_views else None

    @cached_property
    def centroid_share(self) -> float:
        """The centroids' weight: the larger, the better they do than the untrained patterns on labelled examples that
        they have not seen."""
        if self.centroids is None or not len(self.labels):
            return 0.0 if self.centroids is None else 0.5
        rows = np.arange(len(self.labels))
        ours, theirs = (max(side[rows, self.labels].mean(), _SMALLEST_MARGIN) ** 2 for side in self._unseen_scores())
        return float(self._scarcity * ours / (ours + theirs))

    def unseen_predictions(self) -> np.ndarray:
        """The answers to the labelled examples of those members that have not learned from them."""
        if self.centroids is None:
            return self.generations[0].logits("labelled", weighted=False, centred=False).argmax(-1)
        centroids, patterns = self._unseen_scores()
        return (self.centroid_share * centroids + (1 - self.centroid_share) * patterns).argmax(-1)

    def best_prompt(self) -> Prompt:
        """That of the member which agrees most with the whole; with no pool, the best on the labelled examples."""
        last = self.generations[-1]
        if not len(last.members[0].scores["pool"]):
            return last.members[int(np.argmax(last.weights))].prompt
        agreed = standardised(self.logits("pool")).flatten()
        likeness = [standardised(m.scores["pool"] - m.scores["pool"].mean(0)).flatten() @ agreed for m in last.members]
        return last.members[int(np.argmax(likeness))].prompt

    def is_like_its_centroids(self) -> bool:
        """Whether they give its answers to the pool more often than any member; or else, whether they weigh most."""
        if self.refinement is None:
            return self.centroid_share > 0.5
        answers = self.logits("pool").argmax(-1)

        def agreement(scores: np.ndarray) -> float:
            return float((scores.argmax(-1) == answers).mean())

        members = (member.scores["pool"] for member in self.generations[-1].members)
        best_member = max(agreement(scores - _mean_over_classes(scores)) for scores in members)
        return agreement(self.refinement.cosines(self._views["pool"])) > best_member

    @cached_property
    def _views(self) -> dict[str, Views]:
        assert self.centroids
        vectors = self.centroids.vectors
        return {name: Views(vectors[name], self._pattern_logits(name)) for name in ("pool", "validation")}

    @property
    def _scarcity(self) -> float:
        assert self.centroids
        return min(1.0, _FEW_A_LABEL * len(self.centroids.classes) / max(len(self.labels), 1))

    def _pattern_logits(self, name: str) -> np.ndarray:
        return self.generations[-1].logits(name, self.options.ensemble == "weighted", bool(self.options.centre_logits))

    def _unseen_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """The centroids' and the untrained patterns' scores on the labelled examples, on one scale."""
        assert self.centroids
        patterns = self.generations[0].logits("labelled", weighted=False, centred=False)
        offset = np.mean([patterns[self.labels == label].mean(0) for label in np.unique(self.labels)], axis=0)
        return standardised(self.centroids.scores("labelled")), standardised(patterns - offset)


def _mean_over_classes(logits: np.ndarray) -> np.ndarray:
    """How much each label's words are liked whatever the text: the mean logits, with every predicted label counting
    the same. The plain mean would take a label that is really common for such a liking."""
    offset = logits.mean(0)
    for _ in range(_CENTRING_ROUNDS):
        predicted = (logits - offset).argmax(-1)
        offset = np.mean([logits[predicted == label].mean(0) for label in np.unique(predicted)], axis=0)
    return offset
