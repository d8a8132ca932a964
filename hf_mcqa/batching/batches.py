"""Examples as one batch of tensors."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch

from hf_mcqa.batching.examples import TRUNK, Example, Tokens
from hf_mcqa.batching.packing import Placement, cheapest_rows, fixed_rows, one_per_row, round_up
from hf_mcqa.batching.prefix_trees import fold

Batch = dict[str, Any]
# Trees are few and uneven, so they seldom fill rows exactly.
_TREE_SLACKS = (0, 2, 5, 9, 14, 20)


@dataclass
class Batcher:
    """Stores examples in rows. With Q questions of up to C choices, a *slot* is question * C + choice, and a *cell* is
    row * width + column. A batch holds:

        input_ids, token_type_ids, position_ids    [rows, width]; positions start at 0 in every sequence
        segment_ids                                [rows, width]; which sequence, from 1; 0 on padding
        branch_ids                                 [rows, width]; only with trees, among which a plain one is all trunk
        reach                                      [rows, width]; only with a decoder's prefix trees
        attention_mask                             [rows, width]; plain padded batches only
        anchor_cells, sequence_slots               [sequences]
        read_cells                                 [distinct cells that are read]
        read_sources, read_tokens, read_slots, read_weights    [reads]; a source is an index into read_cells
        normalised_sources                         those at which log-probabilities are read, if there are any
        read_normalisers                           [reads]; 1 + an index into normalised_sources, or 0
        token_counts                               [Q]
        choice_mask                                [Q, C]; False where a question has fewer choices

    Entries added to reach a fixed shape have weight 0 and the spare slot Q * C.
    """

    pad_id: int
    packing: bool = True
    fixed_shapes: bool = False
    pad_left: bool = False

    def __call__(self, examples: Sequence[Example], share: bool = False) -> Batch:
        """`share` stores equal sequences once, which suits masked-LM reads without dropout."""
        examples = [fold(example) if self.packing and example.is_causal else example for example in examples]
        choices = max(example.choices for example in examples)
        spare_slot = len(examples) * choices
        sequences: list[Tokens] = []
        slots, reads = [], []
        known: dict[Tokens, int] = {}
        for question, example in enumerate(examples):
            first_slot = question * choices
            numbers = []
            for index, tokens in enumerate(example.sequences, example.first_sequence):
                numbers.append(known.setdefault(tokens, len(sequences)) if share else len(sequences))
                if numbers[-1] == len(sequences):
                    sequences.append(tokens)
                    slots.append(first_slot + index)
            reads += [(numbers[s], at, token, first_slot + choice, w) for s, at, token, choice, w in example.reads]
        placement = self._place(sequences)
        starts = np.array(placement.starts)

        table = np.array(reads or [(0, 0, 0, spare_slot, 0.0)], dtype=np.float64)
        sequence, position, token, slot = table[:, :4].astype(np.int64).T
        cells, sources = np.unique(starts[sequence] + position, return_inverse=True)
        read_count = round_up(len(table), steps=1) if self.fixed_shapes else len(table)
        sequence_count = round_up(len(starts), steps=1) if self.fixed_shapes and self.packing else len(starts)
        arrays = self._grids(sequences, placement) | {
            "anchor_cells": _padded(starts + [tokens.anchor for tokens in sequences], sequence_count, 0),
            "sequence_slots": _padded(np.minimum(slots, spare_slot), sequence_count, spare_slot),
            "read_cells": _padded(cells, read_count if self.fixed_shapes else len(cells), 0),
            "read_sources": _padded(sources, read_count, 0),
            "read_tokens": _padded(token, read_count, 0),
            "read_slots": _padded(slot, read_count, spare_slot),
            "read_weights": _padded(table[:, 4].astype(np.float32), read_count, 0),
            "token_counts": np.array([example.size for example in examples]),
            "choice_mask": np.arange(choices) < np.array([[example.choices] for example in examples]),
        }
        is_normalised = np.repeat([e.normalised for e in examples], [len(e.reads) for e in examples])
        if is_normalised.any():
            arrays |= self._normalisers(sources, is_normalised, read_count)
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def _normalisers(self, sources: np.ndarray, is_normalised: np.ndarray, read_count: int) -> dict[str, np.ndarray]:
        distinct = np.unique(sources[is_normalised])
        normalisers = np.where(is_normalised, 1 + np.searchsorted(distinct, sources), 0)
        count = round_up(int(is_normalised.sum()), steps=1) if self.fixed_shapes else len(distinct)
        return {
            "normalised_sources": _padded(distinct, count, 0),
            "read_normalisers": _padded(normalisers, read_count, 0),
        }

    def _place(self, sequences: list[Tokens]) -> Placement:
        lengths = [len(sequence.ids) for sequence in sequences]
        if not self.packing:
            return one_per_row(lengths, self.pad_left, self.fixed_shapes)
        if self.fixed_shapes:
            return fixed_rows(lengths)
        return cheapest_rows(lengths, _TREE_SLACKS) if _has_trees(sequences) else cheapest_rows(lengths)

    def _grids(self, sequences: Sequence[Tokens], placement: Placement) -> dict[str, np.ndarray]:
        lengths = np.array([len(sequence.ids) for sequence in sequences])
        steps = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
        cells = np.repeat(placement.starts, lengths) + steps

        def grid(values: np.ndarray | Iterable[Sequence[int]], padding: int = 0) -> np.ndarray:
            flat = np.full(placement.rows * placement.width, padding, dtype=np.int64)
            flat[cells] = values if isinstance(values, np.ndarray) else np.fromiter(chain(*values), np.int64)
            return flat.reshape(placement.rows, placement.width)

        has_trees = _has_trees(sequences)
        grids = {
            "input_ids": grid((sequence.ids for sequence in sequences), self.pad_id),
            "token_type_ids": grid(sequence.types for sequence in sequences),
            "position_ids": grid((s.positions or range(len(s.ids)) for s in sequences) if has_trees else steps),
            "segment_ids": grid(np.repeat(np.arange(1, len(lengths) + 1), lengths)),
        }
        if sequences[0].reach:
            grids["reach"] = grid(sequence.reach for sequence in sequences)
        elif has_trees:
            grids["branch_ids"] = grid(s.branches or (TRUNK,) * len(s.ids) for s in sequences)
        elif not self.packing:
            grids["attention_mask"] = grid(np.ones_like(steps))
        return grids


def _has_trees(sequences: Sequence[Tokens]) -> bool:
    return any(sequence.positions for sequence in sequences)


def _padded(values: np.ndarray, length: int, padding: int) -> np.ndarray:
    return np.concatenate([values, np.full(length - len(values), padding, dtype=values.dtype)])
