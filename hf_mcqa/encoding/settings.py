"""How questions are turned into scores. A trained model records these, so prediction matches training."""

from dataclasses import dataclass

from hf_mcqa.options import check_options, option

LAYOUTS = ("pair", "joint", "cloze", "text")
POOLINGS = ("native", "last4", "choice_mean")
SCORING_RULES = ("in_context", "left_to_right", "one_pass", "reference")


@dataclass
class ScoringOptions:
    """None means: what the model recorded, or else the default."""

    layout: str | None = option(
        None,
        "pair: one sequence a choice. joint: the stem once, then every choice. cloze: masks in the blank. text: "
        "classification, with the same choices throughout. Default: cloze if every question has a blank, else pair.",
        LAYOUTS,
    )
    pooling: str | None = option(None, "Where a choice's score is read. Default: the model's own head.", POOLINGS)
    scoring: str | None = option(
        None, "The cloze rule. Default: left_to_right in training, in_context for a plain masked LM.", SCORING_RULES
    )
    question_prefix: str | None = option(None, 'Text put before each question, such as "Q: ".')
    choice_prefix: str | None = option(None, 'Text put before each choice, such as "A: ".')
    max_seq_length: int | None = option(
        None, "Most tokens in a question with one choice. Default: the model's limit, up to 512.", minimum=8
    )

    def __post_init__(self) -> None:
        check_options(self, ScoringOptions)
