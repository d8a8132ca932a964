"""A decoder's sequences as prefix trees, so that what they begin with is computed once. The scores stay the same.

    Question: Where do fish live? Answer: ─┬─ in ─┬─ the      reads "sea"
                                           │      └─ tall     reads "trees"
                                           └─ on              reads "land"

A tree is stored depth first, so the tokens that see a token are those that directly follow it: its `reach`.
"""

import math
from collections.abc import Iterator, Sequence
from os.path import commonprefix
from typing import NamedTuple

from hf_mcqa.batching.examples import Example, Part, Read, Tokens, first_slots
from hf_mcqa.batching.tokens import Ids

# Attention costs the square of a tree's size, so it takes in more only while it is this small beside what is spared.
_SIZE_FOR_A_SHARED_TOKEN = 12
# A few questions begin otherwise than the rest: one that is itself a shot, or one that is truncated.
_MOST = 0.9


class _Path(NamedTuple):
    """A sequence with its reads, whose `choice` is a slot among the scores of all examples."""

    ids: Ids
    reads: list[Read]

    @property
    def unread(self) -> Ids:
        return self.ids[: min(read.position for read in self.reads)]


def fold(example: Example, skipped: int = 0) -> Example:
    """`example` as one tree, without the first `skipped` tokens.

    >>> rows = [Tokens((5, 6, 7), (0, 0, 0)), Tokens((5, 8), (0, 0))]
    >>> (tree,) = fold(Example(rows, [], 2)).sequences
    >>> tree.ids, tree.positions, tree.reach
    ((5, 6, 7, 8), (0, 1, 2, 1), (4, 2, 1, 1))
    """
    ids: list[int] = []
    positions: list[int] = []
    reach: dict[int, int] = {}
    places: dict[int, list[int]] = {}
    previous: Ids = ()
    path: list[int] = []
    for number, sequence in sorted(enumerate(example.sequences), key=lambda entry: entry[1].ids):
        own = sequence.ids[skipped:]
        shared = len(commonprefix([previous, own]))
        path = [*path[:shared], *range(len(ids), len(ids) + len(own) - shared)]
        ids += own[shared:]
        positions += range(skipped + shared, skipped + len(own))
        reach |= {place: len(ids) - place for place in path}
        places[number], previous = path, own
    tree = Tokens(tuple(ids), (0,) * len(ids), positions=tuple(positions), reach=tuple(reach.values()))
    reads = [
        Read(0, places[sequence][position - skipped], token, choice, weight)
        for sequence, position, token, choice, weight in example.reads
    ]
    return Example([tree], reads, example.choices)


def fold_together(examples: Sequence[Example], batch_tokens: int, finds_opening: bool) -> dict[Ids, list[Part]]:
    """The sequences of all `examples` as trees, by their opening: a text that is run once, and left out of them."""
    paths = sorted(_paths(examples), key=lambda path: path.ids)
    opening = _common_opening(paths, least_saving=batch_tokens // 2) if finds_opening else ()
    by_opening: dict[Ids, list[_Path]] = {}
    for path in paths:
        by_opening.setdefault(opening if path.unread[: len(opening)] == opening else (), []).append(path)
    return {
        start: [_as_part(tree, len(start)) for tree in _trees(members, len(start), batch_tokens)]
        for start, members in by_opening.items()
    }


def _paths(examples: Sequence[Example]) -> Iterator[_Path]:
    for example, first in zip(examples, first_slots(examples), strict=False):
        paths = [_Path(sequence.ids, []) for sequence in example.sequences]
        for read in example.reads:
            paths[read.sequence].reads.append(read._replace(choice=first + read.choice))
        yield from paths


def _common_opening(paths: list[_Path], least_saving: int) -> Ids:
    """The longest text that most `paths` begin with, if it spares enough tokens to be worth a pass of its own."""
    texts = sorted({path.unread for path in paths} - {()})
    others = math.ceil(_MOST * len(texts)) - 1
    # In sorted order, what two texts begin with is shared by all between them.
    opening = max((commonprefix(ends) for ends in zip(texts, texts[others:], strict=False)), key=len, default=())
    return tuple(opening) if len(opening) * others >= least_saving else ()


def _trees(paths: list[_Path], skipped: int, batch_tokens: int) -> Iterator[list[_Path]]:
    """Sorted `paths` in runs that are worth storing as one tree."""
    tree, size = paths[:1], len(paths[0].ids) - skipped
    for path in paths[1:]:
        shared = len(commonprefix([tree[-1].ids, path.ids])) - skipped
        added = len(path.ids) - skipped - shared
        if size > _SIZE_FOR_A_SHARED_TOKEN * shared or size + added > shared + batch_tokens:
            yield tree
            tree, size = [], shared
        tree.append(path)
        size += added
    yield tree


def _as_part(paths: list[_Path], skipped: int) -> Part:
    choices: dict[int, int] = {}
    reads = [
        Read(number, read.position, read.token, choices.setdefault(read.choice, len(choices)), read.weight)
        for number, path in enumerate(paths)
        for read in path.reads
    ]
    sequences = [Tokens(path.ids, ()) for path in paths]
    return Part(fold(Example(sequences, reads, len(choices)), skipped), list(choices))
