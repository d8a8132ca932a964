"""`joint`: one sequence for a question, `[CLS] stem [SEP] choice [SEP] choice [SEP] ...`.

It is a tree. Every choice is a branch that starts at the same position and sees no other, so their order cannot matter.
"""

from dataclasses import dataclass

from torch import Tensor, nn
from transformers import PreTrainedModel

from hf_mcqa.batching.batches import Batch
from hf_mcqa.batching.examples import Tokens
from hf_mcqa.errors import ModelError, SettingsError
from hf_mcqa.modeling.architectures import find_architecture
from hf_mcqa.tasks.pair import PairTask

_TRUNK = 0


@dataclass(frozen=True)
class JointTask(PairTask):
    name = "joint"

    pooling: str = "choice_mean"

    def __post_init__(self) -> None:
        if self.pooling != "choice_mean":
            raise SettingsError("The joint layout has no start token for each choice, so its --pooling is choice_mean.")

    def arrange(self, pairs: list[Tokens], start: int) -> tuple[list[Tokens], list[tuple[int, int]]]:
        ids, types = pairs[0].ids[:start], pairs[0].types[:start]
        positions, branches = tuple(range(start)), (_TRUNK,) * start
        places = []
        for branch, pair in enumerate(pairs, 1):
            places.append((0, len(ids)))
            ids += pair.ids[start:]
            types += pair.types[start:]
            positions += tuple(range(start, len(pair.ids)))
            branches += (branch,) * (len(pair.ids) - start)
        return [Tokens(ids, types, 0, positions, branches)], places

    def make_head(self, network: PreTrainedModel) -> nn.Module | None:
        if find_architecture(network.config) is None:
            raise ModelError(f"The joint layout does not support {network.name_or_path}. Use --layout pair.")
        return super().make_head(network)

    def may_attend(self, batch: Batch) -> Tensor:
        """The trunk sees every branch, and a branch sees the trunk and itself."""
        asking, asked = batch["branch_ids"][:, :, None], batch["branch_ids"][:, None, :]
        return super().may_attend(batch) & ((asking == asked) | (asking == _TRUNK) | (asked == _TRUNK))
