"""`centroids`: classification by a sentence model. A class's score is the cosine of its own vector and the text's."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedConfig, PreTrainedModel

from hf_mcqa.batching.batches import Batch
from hf_mcqa.batching.examples import Example
from hf_mcqa.modeling import heads
from hf_mcqa.modeling.model import ChoiceModel
from hf_mcqa.modeling.task import BARE_ENCODER, View
from hf_mcqa.tasks.text import TextTask

#: Sentence models are trained with their cosines multiplied by this.
SCALE = 20.0
_LEARNING_RATE = 2e-5


def sentence_vectors(model: ChoiceModel, batch: Batch) -> Tensor:
    """The mean of each sequence's tokens, at length 1: [sequences, hidden]."""
    return functional.normalize(heads.sequence_means(model, batch), dim=-1)


@dataclass(frozen=True)
class CentroidTask(TextTask):
    name = "centroids"
    head_settings = ("classes",)

    @property
    def stock_class(self) -> str:
        return BARE_ENCODER

    def saved_settings(self) -> dict[str, Any]:
        return super().saved_settings() | {"classes": list(self.classes)}

    def make_head(self, network: PreTrainedModel) -> nn.Module:
        return nn.Linear(network.config.hidden_size, max(len(self.classes), 1), bias=False)

    def class_scores(self, model: ChoiceModel, batch: Batch) -> Tensor:
        return SCALE * heads.own_head_scores(model, sentence_vectors(model, batch))

    def learning_rate(self, config: PreTrainedConfig) -> float:
        """Small, since what it starts from is already a classifier."""
        return _LEARNING_RATE

    def view(self, model: ChoiceModel, example: Example, choice: int) -> View:
        (tokens,) = example.sequences
        return View(tokens, list(range(len(tokens.ids))))

    def usage(self, name: str) -> str:
        return self.predictor_usage(name, "A text to classify.")
