"""`text`: classification, `[CLS] stem [SEP]` or `[CLS] passage [SEP] stem [SEP]`. Each choice names a class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from torch import Tensor
from transformers import PreTrainedConfig

from hf_mcqa.batching.batches import Batch
from hf_mcqa.batching.examples import Cut, Example, Read
from hf_mcqa.batching.tokens import TextTokenizer, share_room
from hf_mcqa.data import Question
from hf_mcqa.errors import DataError
from hf_mcqa.modeling import heads
from hf_mcqa.modeling.model import ChoiceModel
from hf_mcqa.modeling.task import CLASSIFIER, Task, View


@dataclass(frozen=True)
class TextTask(Task):
    name = "text"
    has_a_view_each = False
    hub_tag = "text-classification"

    #: What each of the head's outputs stands for. With none, they are a question's choices in their order.
    classes: tuple[str, ...] = ()

    def fit(self, config: PreTrainedConfig, questions: Sequence[Question], trains: bool) -> Self:
        """The model's classes; or the questions' own, if it has no names for them or is to learn others."""
        known = replace(self, classes=tuple(name for _, name in sorted(config.id2label.items())))
        if not questions or None not in map(known._output, questions[0].choices):
            return known
        is_unnamed = known.classes == tuple(f"LABEL_{index}" for index in range(len(known.classes)))
        return replace(self, classes=tuple(questions[0].choices)) if trains or is_unnamed else known

    def config_entries(self) -> dict[str, Any]:
        return {"id2label": dict(enumerate(self.classes)), "label2id": {n: i for i, n in enumerate(self.classes)}}

    def saved_settings(self) -> dict[str, Any]:
        """Without the classes, which the configuration holds."""
        return {name: value for name, value in super().saved_settings().items() if name != "classes"}

    def check(self, questions: Sequence[Question], tokenize: TextTokenizer) -> None:
        for question in questions:
            self._outputs(question)
        super().check(questions, tokenize)

    def encode(self, questions: Sequence[Question], tokenize: TextTokenizer) -> list[Example]:
        ids = tokenize(text for question in questions for text in (question.context, question.stem))
        examples = []
        for question in questions:
            parts = [ids[question.context], ids[question.stem]] if question.context else [ids[question.stem]]
            template = tokenize.pair if question.context else tokenize.single
            lengths = [len(part) for part in parts]
            kept = share_room(lengths, self.max_seq_length - template.size)
            sequence = template.fill(*(part[:count] for part, count in zip(parts, kept, strict=True)))
            # A read's token is the head's output.
            reads = [Read(0, 0, output, choice, 1.0) for choice, output in enumerate(self._outputs(question))]
            examples.append(Example([sequence], reads, len(reads), Cut.NOTHING if kept == lengths else Cut.PASSAGE))
        return examples

    def _outputs(self, question: Question) -> list[int]:
        """Which of the head's outputs scores each choice."""
        if not self.classes:
            return list(range(len(question.choices)))
        outputs = [output for output in map(self._output, question.choices) if output is not None]
        if len(outputs) < len(question.choices):
            raise DataError(
                f"Question {question.id}: this model is a classifier, so the choices must be {list(self.classes)}."
            )
        return outputs

    def _output(self, choice: str) -> int | None:
        return self._by_name.get(choice, self._by_name.get(choice.casefold()))

    @cached_property
    def _by_name(self) -> dict[str, int]:
        exact = {name: index for index, name in enumerate(self.classes)}
        return {name.casefold(): index for name, index in exact.items()} | exact

    @property
    def stock_class(self) -> str:
        return CLASSIFIER

    def class_scores(self, model: ChoiceModel, batch: Batch) -> Tensor:
        """The head's outputs, [sequences, classes]."""
        if architecture := model.runner.packed_architecture(batch):
            return heads.stock_head_outputs(model, architecture.text_head, batch)
        return model.network(**model.runner.inputs(batch)).logits

    def score(self, model: ChoiceModel, batch: Batch) -> Tensor:
        outputs, slots = self.class_scores(model, batch), batch["read_slots"]
        choices = batch["choice_mask"].shape[1]
        sequences = (slots // choices).clamp(max=len(outputs) - 1)  # the spare slot is of no question
        return heads.sum_by_slot(outputs[sequences, batch["read_tokens"]], slots, batch)

    def view(self, model: ChoiceModel, example: Example, choice: int) -> View:
        return View(example.sequences[0], model.runner.pooled_positions(example.sequences[0]))

    def usage(self, name: str) -> str:
        return (
            f'from transformers import pipeline\n\nclassify = pipeline("text-classification", model={name!r})\n'
            'print(classify("Fish live in water."))'
        )
