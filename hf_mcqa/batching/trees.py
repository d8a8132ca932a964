"""A sequence as a tree: one trunk, and branches that all go on from its end. No branch sees another, so their order
cannot matter."""

from collections.abc import Sequence

from hf_mcqa.batching.examples import TRUNK, Tokens


def as_tree(sequences: Sequence[Tokens], start: int) -> tuple[Tokens, list[int]]:
    """One tree for `sequences` whose first `start` tokens are the same, and where each one's branch begins in it.

    >>> tree, starts = as_tree([Tokens((5, 6, 7), (0, 0, 0)), Tokens((5, 8), (0, 0))], start=1)
    >>> tree.ids, tree.positions, tree.branches, starts
    ((5, 6, 7, 8), (0, 1, 2, 1), (0, 1, 1, 2), [1, 3])
    """
    ids, types = sequences[0].ids[:start], sequences[0].types[:start]
    positions, branches = tuple(range(start)), (TRUNK,) * start
    starts = []
    for branch, sequence in enumerate(sequences, TRUNK + 1):
        starts.append(len(ids))
        ids += sequence.ids[start:]
        types += sequence.types[start:]
        positions += tuple(range(start, len(sequence.ids)))
        branches += (branch,) * (len(sequence.ids) - start)
    return Tokens(ids, types, 0, positions, branches), starts
