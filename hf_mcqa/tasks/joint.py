"""`joint`: one sequence for a question, `[CLS] stem [SEP] choice [SEP] choice [SEP] ...`.

It is a tree. Every choice is a branch that starts at the same position and sees no other, so their order cannot matter.
"""

from collections.abc import Set
from dataclasses import dataclass

from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from hf_mcqa.batching.examples import Tokens
from hf_mcqa.batching.trees import as_tree
from hf_mcqa.errors import ModelError, SettingsError
from hf_mcqa.modeling.architectures import find_architecture
from hf_mcqa.modeling.task import has_choice_head
from hf_mcqa.tasks.pair import PairTask


@dataclass(frozen=True)
class JointTask(PairTask):
    name = "joint"

    pooling: str = "choice_mean"

    def __post_init__(self) -> None:
        if self.pooling != "choice_mean":
            raise SettingsError("The joint layout has no start token for each choice, so its --pooling is choice_mean.")

    @classmethod
    def suits(cls, config: PreTrainedConfig, flags: Set[str]) -> bool:
        """Whoever names a pooling or a prefix means `pair`."""
        return flags <= {"max_seq_length"} and find_architecture(config) is not None and not has_choice_head(config)

    def arrange(self, pairs: list[Tokens], start: int) -> tuple[list[Tokens], list[tuple[int, int]]]:
        tree, starts = as_tree(pairs, start)
        return [tree], [(0, position) for position in starts]

    def make_head(self, network: PreTrainedModel) -> nn.Module | None:
        if find_architecture(network.config) is None:
            raise ModelError(f"The joint layout does not support {network.name_or_path}. Use --layout pair.")
        return super().make_head(network)
