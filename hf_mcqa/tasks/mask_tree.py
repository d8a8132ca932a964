"""Any question, put to a masked LM as one tree:

    [CLS] passage Q: stem A: ─┬─ [MASK] . [SEP]           reads the choices of one token
                              ├─ [MASK] [MASK] . [SEP]    reads a longer one's first token, then all its others
                              ├─ in water                 each choice in the open, read at its own tokens
                              └─ trees

The masks bring what the model knows already. The open choices let it weigh a whole phrase, and since the trunk sees
them, compare them. docs/architecture.md says what else was tried.
"""

import math
from typing import NamedTuple

from hf_mcqa.batching.examples import Cut, Example, Read
from hf_mcqa.batching.tokens import Ids, TextTokenizer, share_room
from hf_mcqa.batching.trees import as_tree
from hf_mcqa.batching.truncation import Parts, truncate

# Trained models depend on both.
_MOST_MASKS, _OPEN_WEIGHT = 2, 0.2


class Asked(NamedTuple):
    """A question's tokens. They read: opening, passage, left, a choice with its evidence, right."""

    opening: Ids
    passage: Ids
    left: Ids
    choices: list[Ids]
    evidence: list[Ids]
    right: Ids


def mask_tree(asked: Asked, tokenize: TextTokenizer, max_length: int, unfolded: bool = False) -> Example:
    """The example that scores the choices by plain logits. If `unfolded`, each branch is a sequence of its own."""
    template = tokenize.single
    trunk, parts, right = _within(asked, max_length - template.size)
    mask_counts = sorted({min(len(choice), _MOST_MASKS) for choice in parts.choices})
    branches = [template.fill(trunk + (tokenize.mask_id,) * count + right) for count in mask_counts]
    start = len(template.specials[0]) + len(trunk)
    for ids, evidence in zip(parts.choices, parts.evidence, strict=True):
        whole = template.fill(trunk + ids + evidence + right)
        # In a tree, the masks' branches end the text.
        end = None if unfolded else start + len(ids) + len(evidence)
        branches.append(whole._replace(ids=whole.ids[:end], types=whole.types[:end]))
    if unfolded:
        sequences, places = branches, [(number, start) for number in range(len(branches))]
    else:
        tree, starts = as_tree(branches, start)
        sequences, places = [tree], [(0, position) for position in starts]

    # The longer the choices, the less their words say at a mask.
    mask_weight = math.sqrt(len(parts.choices) / sum(map(len, parts.choices)))
    reads = []
    for choice, ids in enumerate(parts.choices):
        sequence, first = places[mask_counts.index(min(len(ids), _MOST_MASKS))]
        for step, id in enumerate(ids):
            read = Read(sequence, first + min(step, _MOST_MASKS - 1), id, choice, mask_weight / len(ids))
            reads += tokenize.known(read)
        sequence, first = places[len(mask_counts) + choice]
        reads += [Read(sequence, first + step, id, choice, _OPEN_WEIGHT / len(ids)) for step, id in enumerate(ids)]
    return Example(sequences, reads, len(parts.choices), parts.cut, unspelled=tokenize.unspelled(parts.choices))


def _within(asked: Asked, room: int) -> tuple[Ids, Parts, Ids]:
    """The trunk, the choices with their evidence, and what follows them, shortened to fit `room` positions."""
    stem = asked.opening + asked.left
    _, right_length = share_room([len(stem) + max(map(len, asked.choices)), len(asked.right)], room)
    parts = truncate(Parts(asked.passage, stem, asked.choices, asked.evidence), room - right_length)
    if right_length < len(asked.right):
        parts = parts._replace(cut=max(parts.cut, Cut.STEM))
    trunk = parts.stem[: len(asked.opening)] + parts.passage + parts.stem[len(asked.opening) :]
    return trunk, parts, asked.right[:right_length]
