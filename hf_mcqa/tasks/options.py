"""The flags that choose a model and its task. Reading them does not load torch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from itertools import islice
from typing import Any

from hf_mcqa.data import Question
from hf_mcqa.options import Options, option
from hf_mcqa.tasks import TASKS
from hf_mcqa.tasks.prompts import ENGLISH_PROMPT, KANA, parse_prompt

ENGLISH_MODEL = "FacebookAI/roberta-base"
JAPANESE_MODEL = "tohoku-nlp/bert-base-japanese-v3"


@dataclass(frozen=True)
class TaskOptions(Options):
    """None means: what the model saved, or else the task's default."""

    layout: str | None = option(
        None,
        "cloze: the pretrained masked-LM head answers, in the blank or in --prompt. joint: a new head; the stem once, "
        "then every choice. pair: a new head; one sequence a choice. text: classification, where each choice names a "
        "class. Default: the first of these that the model can do.",
        TASKS.keys(),
    )
    pooling: str | None = option(
        None, "Where a choice's score is read. Default: the model's own head.", ("native", "last4", "choice_mean")
    )
    scoring: str | None = option(
        None,
        "How a blank is filled. Default: auto, which is in_context unless the choices are long.",
        ("auto", "in_context", "left_to_right", "one_pass", "reference"),
    )
    prompt: str | None = option(
        None,
        "How a masked LM is asked a question with no blank: a text with {question}, {answer} and perhaps {context}. "
        f"Default: {ENGLISH_PROMPT!r}, or the like in Japanese.",
    )
    question_prefix: str | None = option(None, 'Text put before each question, such as "Q: ".')
    choice_prefix: str | None = option(None, 'Text put before each choice, such as "A: ".')
    max_seq_length: int | None = option(
        None, "Most tokens in a question with one choice. Default: the model's limit, up to 512.", minimum=8
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.prompt is not None:
            parse_prompt(self.prompt)

    def task_settings(self) -> dict[str, Any]:
        """The settings of the task that were given."""
        given = {spec.name: getattr(self, spec.name) for spec in fields(TaskOptions)}
        return {name: value for name, value in given.items() if value is not None and name != "layout"}


@dataclass(frozen=True)
class ModelOptions(TaskOptions):
    model_name_or_path: str | None = option(
        None, f"A folder or a Hub name. Default: {ENGLISH_MODEL}, or {JAPANESE_MODEL} for Japanese text."
    )
    model_revision: str | None = option(None, "The model's branch, tag or commit on the Hub.")
    trust_remote_code: bool = option(False, "Let the model run Python code that comes with it.")
    packing: bool = option(True, "Store several sequences in a row. The scores are the same without it, only slower.")


def default_model(questions: Iterable[Question]) -> str:
    return default_model_for([question.context + question.stem for question in islice(questions, 100)])


def default_model_for(texts: Sequence[str]) -> str:
    japanese = sum(bool(KANA.search(text)) for text in texts)
    return JAPANESE_MODEL if japanese > len(texts) / 2 else ENGLISH_MODEL
