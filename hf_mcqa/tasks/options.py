"""The flags that choose a model and its task. Reading them does not load torch."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from hf_mcqa.errors import SettingsError
from hf_mcqa.options import Options, option, switch
from hf_mcqa.tasks import TASKS
from hf_mcqa.tasks.prompts import CAUSAL_PROMPT, ENGLISH_PROMPT, parse_prompt

CLOZE_RULES = ("auto", "in_context", "left_to_right", "one_pass", "reference")
CAUSAL_RULES = ("auto", "sum", "per_character", "pmi", "letter", "letter_as_listed")
DEFAULT_SHOTS = 5


@dataclass(frozen=True)
class TaskOptions(Options):
    """None means: what the model saved, or else the task's default."""

    layout: str | None = option(
        None,
        "cloze: the pretrained masked-LM head answers, in the blank or in --prompt. causal: a decoder LM does. joint: "
        "a new head; the stem once, then every choice. pair: a new head; one sequence a choice. text: classification, "
        "where each choice names a class. pattern, centroids: what `pet` makes. Default: the "
        "first of these that the model can do.",
        TASKS.keys(),
    )
    pooling: str | None = option(
        None, "Where a choice's score is read. Default: the model's own head.", ("native", "last4", "choice_mean")
    )
    scoring: str | None = option(
        None,
        f"How a masked LM fills a blank ({', '.join(CLOZE_RULES[1:])}), or how a decoder's log-likelihoods become "
        f"scores ({', '.join(CAUSAL_RULES[1:])}). Default: auto.",
        CLOZE_RULES + CAUSAL_RULES[1:],
    )
    prompt: str | None = option(
        None,
        "How a question with no blank is asked: a text with {question}, {answer} and perhaps {context}. Default: for a "
        f"masked LM {ENGLISH_PROMPT!r}, or the like in Japanese; for a decoder {CAUSAL_PROMPT!r}.",
    )
    chat_template: bool | None = switch("Ask a decoder through its chat template.")
    num_shots: int | None = option(
        None, f"Solved questions that a decoder reads first. Default: 0, or {DEFAULT_SHOTS} with a file.", minimum=0
    )
    shots_file: str | None = option(None, "Its first questions are the shots. Default: the training questions.")
    question_prefix: str | None = option(None, 'Text put before each question, such as "Q: ".')
    choice_prefix: str | None = option(None, 'Text put before each choice, such as "A: ".')
    max_seq_length: int | None = option(
        None, "Most tokens in a question with one choice. Default: up to 512, or 4,096 for a decoder.", minimum=8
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
        None, "A folder or a Hub name. Default: one for the questions' language and kind, which the log names."
    )
    model_revision: str | None = option(None, "The model's branch, tag or commit on the Hub.")
    trust_remote_code: bool = option(False, "Let the model run Python code that comes with it.")
    packing: bool = option(True, "Store several sequences in a row. The scores are the same without it, only slower.")


def check_rule(rule: str, rules: Sequence[str], layout: str) -> None:
    if rule not in rules:
        raise SettingsError(f"--scoring {rule} is not for the {layout} layout, which has {', '.join(rules)}.")
