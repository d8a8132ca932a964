"""`pair`: one sequence for each choice, `[CLS] passage stem [SEP] choice evidence [SEP]`."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from hf_mcqa.batching.batches import Batch
from hf_mcqa.batching.examples import Example, Read, Tokens
from hf_mcqa.batching.tokens import TextTokenizer
from hf_mcqa.batching.truncation import Parts, evidence_texts, truncate
from hf_mcqa.data import Question
from hf_mcqa.modeling import heads
from hf_mcqa.modeling.encoder import at_cells
from hf_mcqa.modeling.model import ChoiceModel
from hf_mcqa.modeling.task import BARE_ENCODER, MULTIPLE_CHOICE, Task, View

_LAST_LAYERS = 4


@dataclass(frozen=True)
class PairTask(Task):
    name = "pair"
    head_settings = ("pooling",)
    reads_evidence = True

    #: native: the stock class's head. last4: ours, on the first token in the last four layers. choice_mean: ours, on
    #: the mean of the choice's tokens.
    pooling: str = "native"
    question_prefix: str = ""
    choice_prefix: str = ""

    def encode(self, questions: Sequence[Question], tokenize: TextTokenizer) -> list[Example]:
        texts = [self._texts(question) for question in questions]
        ids = tokenize(text for groups in texts for group in groups for text in group)
        room = self.max_seq_length - tokenize.pair.size
        examples = []
        for (passage, stem), choices, evidence in texts:
            whole = Parts(ids[passage], ids[stem], [ids[c] for c in choices], [ids[e] for e in evidence])
            parts = truncate(whole, room)
            first = parts.passage + parts.stem
            pairs = [tokenize.pair.fill(first, c + e) for c, e in zip(parts.choices, parts.evidence, strict=True)]
            specials_before = len(tokenize.pair.specials[0]) + len(tokenize.pair.specials[1])
            sequences, places = self.arrange(pairs, specials_before + len(first))
            reads = []
            for choice, (sequence, start) in enumerate(places):
                length = max(len(parts.choices[choice]), 1)
                reads += [Read(sequence, start + step, 0, choice, 1 / length) for step in range(length)]
            unspelled = tokenize.unspelled(parts.choices)
            examples.append(Example(sequences, reads, len(choices), parts.cut, unspelled=unspelled))
        return examples

    def arrange(self, pairs: list[Tokens], start: int) -> tuple[list[Tokens], list[tuple[int, int]]]:
        """The sequences, and each choice's (sequence, first position). In `pairs`, choices begin at `start`."""
        return pairs, [(index, start) for index in range(len(pairs))]

    def _texts(self, question: Question) -> tuple[list[str], list[str], list[str]]:
        space = " " if question.context and question.stem else ""
        return (
            [question.context, space + self.question_prefix + question.stem],
            [self.choice_prefix + choice for choice in question.choices],
            evidence_texts(question),
        )

    @property
    def stock_class(self) -> str:
        return MULTIPLE_CHOICE if self.pooling == "native" else BARE_ENCODER

    def make_head(self, network: PreTrainedModel) -> nn.Module | None:
        if self.pooling == "last4":
            return heads.linear_head(network, layers=min(_LAST_LAYERS, network.config.num_hidden_layers + 1))
        return heads.linear_head(network) if self.pooling == "choice_mean" else None

    def score(self, model: ChoiceModel, batch: Batch) -> Tensor:
        if self.pooling == "choice_mean":
            return heads.own_head_scores(model, heads.mean_of_reads(model, batch))
        if self.pooling == "last4":
            layers = model.runner.run(batch, output_hidden_states=True).hidden_states[-_LAST_LAYERS:]
            vectors = torch.cat([at_cells(layer, batch["anchor_cells"]) for layer in layers], dim=-1)
            scores = heads.own_head_scores(model, vectors)
        elif architecture := model.runner.packed_architecture(batch):
            scores = heads.stock_head_outputs(model, architecture.choice_head, batch)
        else:  # each sequence as a question with one choice
            scores = model.network(**{name: grid[:, None] for name, grid in model.runner.inputs(batch).items()}).logits
        return heads.sum_by_slot(scores.flatten(), batch["sequence_slots"], batch)

    def view(self, model: ChoiceModel, example: Example, choice: int) -> View:
        if self.pooling == "choice_mean":
            return super().view(model, example, choice)
        tokens = example.sequences[choice]
        return View(tokens, model.runner.pooled_positions(tokens) if self.pooling == "native" else [tokens.anchor])
