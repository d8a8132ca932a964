"""BERT's masking: of 15% of the tokens, 80% are masked, 10% replaced at random and 10% kept."""

import numpy as np

from hf_mcqa.encoding.examples import Example, Read, Tokens
from hf_mcqa.encoding.tokens import TextTokenizer

PICKED, MASKED, REPLACED = 0.15, 0.8, 0.1


class Masker:
    def __init__(self, tokenize: TextTokenizer) -> None:
        self.mask = tokenize.mask_id
        # The mask is special too, so a cloze question's blank is never a target.
        self.is_ordinary = np.ones(len(tokenize.tokenizer), dtype=bool)
        self.is_ordinary[list(tokenize.special_ids)] = False
        self.ordinary = np.flatnonzero(self.is_ordinary)

    def __call__(self, text: Tokens, rng: np.random.Generator) -> Example:
        """An example with one "choice", whose score is the summed log-probability of the picked tokens."""
        ids = np.array(text.ids)
        picked = np.flatnonzero((rng.random(len(ids)) < PICKED) & self.is_ordinary[ids])
        fate = rng.random(len(picked))
        ids[picked] = np.select(
            [fate < MASKED, fate < MASKED + REPLACED], [self.mask, rng.choice(self.ordinary, len(picked))], ids[picked]
        )
        reads = [Read(0, position, text.ids[position], 0, 1.0) for position in picked.tolist()]
        return Example([text._replace(ids=tuple(ids.tolist()))], reads, choices=1)
