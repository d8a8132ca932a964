"""`pipeline("multiple-choice", model=...)`, once `register_pipeline()` has been called."""

from collections.abc import Mapping
from typing import Any

from transformers import Pipeline, PreTrainedModel
from transformers.pipelines import PIPELINE_REGISTRY

from hf_mcqa.data import Question
from hf_mcqa.inference.predictor import Predictor
from hf_mcqa.modeling.model import ChoiceModel
from hf_mcqa.tasks.borrowing import Loan
from hf_mcqa.tasks.building import load_model, open_source
from hf_mcqa.tasks.options import ModelOptions


class MultipleChoicePipeline(Pipeline):
    """Takes a question as a dict and returns its answer as one; a list, a path or a data set gives a list.

    All questions of a call go to one `Predictor` together, which packs them, so `batch_size` is not needed.
    """

    _load_tokenizer = True
    _load_processor = _load_image_processor = _load_video_processor = _load_feature_extractor = False

    def __init__(self, model: PreTrainedModel, **kwargs: Any) -> None:
        # Pipeline moves its model, and saves it when asked: so that is neither the caller's nor the predictor's.
        super().__init__(Loan(model, ModelOptions()).model, **kwargs)
        self.predictor = Predictor(model, self.tokenizer, device=str(self.device))

    def __call__(self, inputs: Any = None, batch_size: int | None = None, **fields: Any) -> Any:
        inputs = fields if inputs is None else inputs
        answers = self.postprocess(self._forward(self.preprocess(inputs)))
        return answers[0] if isinstance(inputs, Mapping | Question) else answers

    def _sanitize_parameters(self, **_: Any) -> tuple[dict, dict, dict]:
        return {}, {}, {}

    def preprocess(self, inputs: Any) -> Any:
        return inputs

    def _forward(self, questions: Any) -> Any:
        return self.predictor.predict(questions)

    def postprocess(self, answers: Any) -> list[dict[str, Any]]:
        return [answer.to_dict() for answer in answers]


class _Loader:
    """What `pipeline` calls for a model's name. A stock class would miss our heads, and accept an untrained one."""

    @staticmethod
    def from_pretrained(name: str, revision: str | None = None, **kwargs: Any) -> ChoiceModel:
        trusted = bool(kwargs.get("trust_remote_code"))
        options = ModelOptions(model_revision=revision, trust_remote_code=trusted)
        return load_model(open_source(name, options), options)


def register_pipeline() -> None:
    PIPELINE_REGISTRY.register_pipeline("multiple-choice", MultipleChoicePipeline, _Loader, type="text")
