"""The flags that choose a model. Reading them does not load torch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from hf_mcqa.data import Question
from hf_mcqa.encoding.settings import ScoringOptions
from hf_mcqa.options import option

ENGLISH_MODEL = "FacebookAI/roberta-base"
JAPANESE_MODEL = "tohoku-nlp/bert-base-japanese-v3"
_KANA = re.compile("[ぁ-んァ-ン]")


@dataclass
class ModelOptions(ScoringOptions):
    model_name_or_path: str | None = option(
        None, f"A folder or a Hub name. Default: {ENGLISH_MODEL}, or {JAPANESE_MODEL} for Japanese text."
    )
    model_revision: str | None = option(None, "The model's branch, tag or commit on the Hub.")
    trust_remote_code: bool = option(False, "Let the model run Python code that comes with it.")
    packing: bool = option(True, "Store several sequences in a row. The scores are the same without it, only slower.")


def default_model(questions: Sequence[Question]) -> str:
    return default_model_for([question.context + question.stem for question in islice(questions, 100)])


def default_model_for(texts: Sequence[str]) -> str:
    return JAPANESE_MODEL if 2 * sum(bool(_KANA.search(text)) for text in texts) > len(texts) else ENGLISH_MODEL
