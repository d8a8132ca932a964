"""What a task is: all that differs between one way of scoring choices and another. `hf_mcqa.tasks` has the tasks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

from hf_mcqa.batching.batches import Batch
from hf_mcqa.batching.examples import TRUNK, Example, Tokens
from hf_mcqa.batching.tokens import Ids, TextTokenizer
from hf_mcqa.data import Question, ReadOptions, load_questions
from hf_mcqa.data.loading import Labels
from hf_mcqa.data.splits import digests
from hf_mcqa.errors import DataError

if TYPE_CHECKING:
    from hf_mcqa.modeling.model import ChoiceModel

#: The stock classes, as their names end.
MULTIPLE_CHOICE, MASKED_LM, CLASSIFIER, BARE_ENCODER = "MultipleChoice", "MaskedLM", "SequenceClassification", ""
CAUSAL_LM = "CausalLM"
#: Gives each example's scores.
Rescore = Callable[[list[Example]], list[np.ndarray]]
_SAMPLE_SIZE = 200


def sample_of(questions: Sequence[Any], most: int = _SAMPLE_SIZE) -> list[Any]:
    """Enough of `questions`, evenly spaced, to tell what they are like."""
    return [questions[index] for index in range(0, len(questions), len(questions) // most + 1)]


def require_tokens(question: Question, choices: list[Ids]) -> None:
    if not all(choices):
        raise DataError(f"Question {question.id}: a choice has no tokens.")


def has_choice_head(config: PreTrainedConfig) -> bool:
    """Whether a checkpoint's own head gives one score for a pair of texts."""
    endings = (MULTIPLE_CHOICE, CLASSIFIER) if config.num_labels == 1 else MULTIPLE_CHOICE
    return any(name.endswith(endings) for name in config.architectures or ())


class View(NamedTuple):
    """A sequence, and the positions in it that a score is read from."""

    tokens: Tokens
    sources: list[int]


class Scored(NamedTuple):
    """A question's scores, and by the name of its metric, the choice that each other rule would pick."""

    scores: np.ndarray
    by_rule: Mapping[str, int] = {}


@dataclass(frozen=True)
class Task(ABC):
    """A task needs a `name`, `encode` and `score`; the rest has defaults. Its fields are its settings: each is set by
    the flag of its name, if there is one, and is saved with the model."""

    #: Its value of --layout.
    name: ClassVar[str]
    #: The settings that decide which weights its head has.
    head_settings: ClassVar[tuple[str, ...]] = ()
    reads_evidence: ClassVar[bool] = False
    #: Whether equal sequences of different questions may be run once.
    shares_sequences: ClassVar[bool] = False
    #: Whether the cross-entropy over choices applies. Without choices, only the masked-LM term trains.
    has_choices: ClassVar[bool] = True
    metric_names: ClassVar[tuple[str, ...]] = ("loss", "accuracy")
    #: For the attention page: where a score is read, and whether that differs between the choices.
    read_from: ClassVar[str] = "where the score is read"
    has_a_view_each: ClassVar[bool] = True
    #: For the model card.
    hub_tag: ClassVar[str] = "multiple-choice"

    max_seq_length: int = 512

    @property
    def solved_questions(self) -> Sequence[Question]:
        """Those that it shows the model before each question. They are stored beside the model."""
        return ()

    # From questions to examples

    @classmethod
    def read(cls, source: Any, options: ReadOptions, labels: Labels) -> Sequence[Any]:
        """What the task trains on, from whatever the user passed."""
        return load_questions(source, options, labels=labels)

    @classmethod
    def suits(cls, config: PreTrainedConfig, flags: Set[str]) -> bool:
        """Whether to use this task when none is named, and these settings are."""
        return flags <= {spec.name for spec in fields(cls)}

    def describe(self, questions: Sequence[Any]) -> str:
        """How it goes about these questions, for the log."""
        return f"{self.name} layout"

    def check(self, questions: Sequence[Any], tokenize: TextTokenizer) -> None:
        """Refuse, before any work, questions that the task cannot use."""
        tokenize.check_coverage(text for q in sample_of(questions) for text in (q.context, q.stem, *q.choices))

    @abstractmethod
    def encode(self, questions: Sequence[Any], tokenize: TextTokenizer) -> list[Example]:
        """Each question's sequences, and where in them each choice's score is read."""

    def target(self, question: Any) -> tuple[int | None, Sequence[float]]:
        """A question's label and its soft label."""
        return question.label, question.soft_label

    def digests(self, questions: Sequence[Any]) -> np.ndarray:
        """What a model remembers of the questions that it is trained on."""
        return digests(questions)

    # The network

    @property
    def stock_class(self) -> str:
        return BARE_ENCODER

    def fit(self, config: PreTrainedConfig, questions: Sequence[Any], trains: bool) -> Self:
        """This task with the settings that depend on the model or the questions."""
        return self

    def gather(self, options: Any, model: str, training: Sequence[Any]) -> Self:
        """This task with what it reads from files, or from the folder of the `model`."""
        return self

    def config_entries(self) -> dict[str, Any]:
        """What the network's configuration must say."""
        return {}

    def make_head(self, network: PreTrainedModel) -> nn.Module | None:
        """A new head of our own, which becomes `model.scorer`; None if the stock class has all that is needed."""
        return None

    def may_attend(self, batch: Batch) -> Tensor:
        """Which token may attend to which: [rows, width, width]. Padding sees padding, so that no row is empty. In a
        tree, the trunk sees every branch, and a branch sees the trunk and itself."""
        segments = batch["segment_ids"]
        allowed = segments[:, :, None] == segments[:, None, :]
        if "branch_ids" not in batch:
            return allowed
        asking, asked = batch["branch_ids"][:, :, None], batch["branch_ids"][:, None, :]
        return allowed & ((asking == asked) | (asking == TRUNK) | (asked == TRUNK))

    @abstractmethod
    def score(self, model: "ChoiceModel", batch: Batch) -> Tensor:
        """The scores, [questions, choices]."""

    def answer(self, examples: list[Example], tokenize: TextTokenizer, rescore: Rescore) -> list[Scored]:
        """The final scores. Outside training, a task may take a second look."""
        return list(map(Scored, rescore(examples)))

    # Training

    def for_training(self) -> Self:
        """This task as it is from the first step of training on."""
        return self

    def learning_rate(self, config: PreTrainedConfig) -> float:
        """The default. Wider models need smaller steps; so does ALBERT, whose layers share them."""
        rate = 1e-4 if config.hidden_size <= 512 else 3e-5 if config.hidden_size <= 768 else 1e-5
        return max(rate / 2, 1e-5) if config.model_type == "albert" else rate

    def metrics(self, scores: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        """Those of `metric_names` that the trainer does not give itself. A missing label is below 0."""
        from hf_mcqa.runs.metrics import score_predictions

        known = labels >= 0
        return score_predictions(scores.argmax(-1)[known], labels[known]) if known.any() else {}

    def saved_settings(self) -> dict[str, Any]:
        settings = {spec.name: getattr(self, spec.name) for spec in fields(self)}
        return {"layout": self.name} | {name: value for name, value in settings.items() if value not in (None, "")}

    def has_head_of(self, saved: Mapping[str, Any]) -> bool:
        """Whether a model with these saved settings has this task's head."""
        own = self.saved_settings()
        return all(saved.get(name) == own.get(name) for name in ("layout", *self.head_settings))

    # Explaining

    def view(self, model: "ChoiceModel", example: Example, choice: int) -> View:
        """Where a choice's score is read."""
        reads = [read for read in example.reads if read.choice == choice]
        first = reads[0].sequence
        return View(example.sequences[first], [read.position for read in reads if read.sequence == first])

    def groups(self, question: Question, tokenize: TextTokenizer) -> dict[str, str]:
        """The kinds that a question is of, by which the page also gives accuracy."""
        return {}

    def usage(self, name: str) -> str:
        """The model card's example."""
        return self.predictor_usage(name, {"question": "Where do fish live?", "choices": ["water", "trees"]})

    @staticmethod
    def predictor_usage(name: str, question: object) -> str:
        return (
            f"from hf_mcqa import Predictor\n\npredictor = Predictor.from_pretrained({name!r})\n"
            f"(answer,) = predictor.predict([{question!r}])\nprint(answer.choice, answer.probabilities)"
        )
