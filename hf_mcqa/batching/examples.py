"""What a task makes of a question: token sequences, and where in them each choice's score is read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import accumulate
from typing import NamedTuple

TRUNK = 0


class Tokens(NamedTuple):
    """One sequence. Its tokens attend to each other and to nothing else."""

    ids: tuple[int, ...]
    types: tuple[int, ...]
    #: The position of the token that stands for the whole: [CLS], or a cloze question's blank.
    anchor: int = 0
    #: Only in a tree: each token's position, and its branch or TRUNK.
    positions: tuple[int, ...] = ()
    branches: tuple[int, ...] = ()
    #: In place of branches, in a decoder's prefix tree: how many tokens see each one, counting itself.
    reach: tuple[int, ...] = ()

    @property
    def length(self) -> int:
        """How many positions it takes: in a tree, those of the longest branch with the trunk."""
        return max(self.positions) + 1 if self.positions else len(self.ids)


class Read(NamedTuple):
    """A choice's score is the weighted sum of its reads."""

    sequence: int
    position: int
    #: The token whose language-model score is taken; pooled heads ignore it.
    token: int
    choice: int
    weight: float


class Cut(IntEnum):
    """The most valuable part of a question that truncation shortened."""

    NOTHING = 0
    #: A decoder's instruction and shots.
    PROMPT = 1
    EVIDENCE = 2
    PASSAGE = 3
    STEM = 4
    CHOICE = 5


@dataclass(slots=True)
class Example:
    sequences: list[Tokens]
    reads: list[Read]
    choices: int
    cut: Cut = Cut.NOTHING
    #: The question as running text, where `sequences` are not that: a cloze question with one mask in its blank.
    text: Tokens | None = None
    #: Whether masked-LM reads are log-probabilities. Plain logits spare the projection onto the whole vocabulary.
    normalised: bool = False
    #: The choices that hold a word which the vocabulary lacks.
    unspelled: tuple[int, ...] = ()
    #: What each choice puts in the blank of `text`.
    candidates: Sequence[tuple[int, ...]] = ()
    #: In a part of an example, the number that its first sequence has in the whole.
    first_sequence: int = 0
    #: Whether a token sees only those before it, so that packing can fold the sequences into a prefix tree.
    is_causal: bool = False
    #: For a decoder, the length of each choice's text.
    characters: Sequence[int] = ()

    @staticmethod
    def joined(parts: Sequence["Example"], choices: int) -> "Example":
        """One example whose scores are the sum of these."""
        whole = replace(parts[0], sequences=[], reads=[], choices=choices, cut=max(part.cut for part in parts))
        for part in parts:
            whole.reads += [read._replace(sequence=len(whole.sequences) + read.sequence) for read in part.reads]
            whole.sequences += part.sequences
        whole.unspelled = tuple(sorted({choice for part in parts for choice in part.unspelled}))
        return whole

    @property
    def size(self) -> int:
        return sum(len(sequence.ids) for sequence in self.sequences)

    def parts(self, most_tokens: int) -> list["Example"]:
        """Examples whose scores add up to this one's, each of one sequence or of at most `most_tokens`."""
        if self.size <= most_tokens:
            return [self]
        parts: list[Example] = []
        homes = []
        for number, sequence in enumerate(self.sequences):
            if not parts or parts[-1].size + len(sequence.ids) > most_tokens:
                parts.append(replace(self, sequences=[], reads=[], first_sequence=number))
            parts[-1].sequences.append(sequence)
            homes.append(parts[-1])
        for read in self.reads:
            part = homes[read.sequence]
            part.reads.append(read._replace(sequence=read.sequence - part.first_sequence))
        return parts


class Part(NamedTuple):
    """A share of the work on several examples, whose scores lie end to end. Each of its choices adds to one `slot`."""

    example: Example
    slots: Sequence[int]


def first_slots(examples: Sequence[Example]) -> list[int]:
    """Where each example's scores begin when all lie end to end, and where the last one's end."""
    return list(accumulate((example.choices for example in examples), initial=0))
