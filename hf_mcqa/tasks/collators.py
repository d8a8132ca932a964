"""The collators that users make themselves. A trainer takes on their settings, so that prediction does the same."""

from typing import Any

from transformers import PreTrainedTokenizerBase

from hf_mcqa.batching.collator import Collator
from hf_mcqa.tasks import task_class
from hf_mcqa.tasks.building import resolve_task
from hf_mcqa.tasks.options import TaskOptions


class UsersCollator(Collator):
    def __init__(self, tokenizer: PreTrainedTokenizerBase, packing: bool, layout: str, **settings: Any) -> None:
        self.options = TaskOptions(layout, **settings)
        super().__init__(tokenizer, resolve_task(task_class(layout), self.options, {}), packing)


class DataCollatorForChoices(UsersCollator):
    """Batches multiple-choice questions with any number of choices, labelled or not.

    With questions "Q" (choices "a", "b") and "R" ("c", "d", "e"), and rows wide enough for three sequences:

        input_ids    [CLS] Q [SEP] a [SEP] [CLS] Q [SEP] b [SEP] [CLS] R [SEP] c [SEP]
                     [CLS] R [SEP] d [SEP] [CLS] R [SEP] e [SEP] [PAD] ...
        segment_ids  1 1 1 1 1 2 2 2 2 2 3 3 3 3 3
                     4 4 4 4 4 5 5 5 5 5 0 0 0 0 0
        choice_mask  [[True, True, False], [True, True, True]]
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        max_seq_length: int | None = None,
        layout: str = "pair",
        question_prefix: str = "",
        choice_prefix: str = "",
        packing: bool = True,
    ) -> None:
        prefixes = {"question_prefix": question_prefix, "choice_prefix": choice_prefix}
        super().__init__(tokenizer, packing, layout, max_seq_length=max_seq_length, **prefixes)


class DataCollatorForCloze(UsersCollator):
    """Batches cloze questions. "I ___ it" with choices "ate" and "have eaten" becomes, by the default rule:

    [CLS] I [MASK] it [SEP]           reads "ate"
    [CLS] I [MASK] [MASK] it [SEP]    reads "have"
    [CLS] I have [MASK] it [SEP]      reads "eaten"

    A question with no blank is asked through the `prompt`.
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        max_seq_length: int | None = None,
        scoring: str = "left_to_right",
        packing: bool = True,
        prompt: str | None = None,
    ) -> None:
        super().__init__(tokenizer, packing, "cloze", max_seq_length=max_seq_length, scoring=scoring, prompt=prompt)
