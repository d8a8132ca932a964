"""Nearest centroids on an untrained sentence model: PET's baseline, and a second opinion beside its patterns."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Self

import numpy as np
import torch
from accelerate.utils import send_to_device

from hf_mcqa.batching.collator import Collator
from hf_mcqa.data import Question
from hf_mcqa.modeling.model import ChoiceModel
from hf_mcqa.modeling.speedups import speed_up
from hf_mcqa.pet.guessing import spaced
from hf_mcqa.tasks.building import load_for, open_source
from hf_mcqa.tasks.centroids import SCALE, CentroidTask, sentence_vectors
from hf_mcqa.tasks.options import ModelOptions

#: A label's name counts as so many examples of it.
_NAME_WEIGHT = 2.0
_MAX_LENGTH, _BATCH = 256, 32


@dataclass
class Centroids:
    model_name: str
    classes: Sequence[str]
    #: Unit vectors: of the labels' `names`, and of each set of examples.
    vectors: dict[str, np.ndarray]
    labels: np.ndarray

    @classmethod
    def of(
        cls, model_name: str, classes: Sequence[str], sets: dict[str, Sequence[Question]], device: torch.device
    ) -> Self:
        """One of the `sets` is the `labelled` one."""
        model = _load(model_name, classes).to(device).eval()
        collator = Collator(open_source(model_name, ModelOptions()).tokenizer(), model.task, model.packing)
        model.task.check(sets["labelled"], collator.tokenize)
        vectors = {}
        with torch.no_grad(), speed_up(model.requires_grad_(False)):
            for name, questions in (sets | {"names": [Question(spaced(label), classes) for label in classes]}).items():
                batches = (send_to_device(collator(chunk), device) for chunk in batched(questions, _BATCH))
                parts = [sentence_vectors(model, batch).cpu().numpy() for batch in batches]
                vectors[name] = np.concatenate([np.zeros((0, model.config.hidden_size), np.float32), *parts])
        return cls(model_name, classes, vectors, np.array([question.label for question in sets["labelled"]], int))

    def scores(self, name: str, with_names: bool = True) -> np.ndarray:
        """The scores on the set `name`. A labelled example is left out of its own label's centroid."""
        vectors, sums = self.vectors[name], self.sums(with_names)
        scores = vectors @ _unit(sums).T
        if name == "labelled":
            scores[np.arange(len(vectors)), self.labels] = (vectors * _unit(sums[self.labels] - vectors)).sum(-1)
        return SCALE * scores

    def as_model(self, sums: np.ndarray) -> ChoiceModel:
        """A model with the centroids of these `sums`, to be trained further."""
        model = _load(self.model_name, self.classes)
        assert model.scorer is not None
        model.scorer.load_state_dict({"weight": torch.from_numpy(_unit(sums))})
        model.untrained.clear()
        return model

    def sums(self, with_names: bool = True) -> np.ndarray:
        """Of each label's vectors, [labels, hidden]."""
        sums = _NAME_WEIGHT * with_names * self.vectors["names"]
        np.add.at(sums, self.labels, self.vectors["labelled"])
        return sums


def _load(name: str, classes: Sequence[str]) -> ChoiceModel:
    options = ModelOptions()
    return load_for(CentroidTask(_MAX_LENGTH), open_source(name, options), options, [Question("?", classes)], True)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)
