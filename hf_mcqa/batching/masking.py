"""BERT's masking: of 15% of the tokens, 80% are masked, 10% replaced at random and 10% kept."""

import numpy as np

from hf_mcqa.batching.examples import Example, Read, Tokens
from hf_mcqa.batching.tokens import TextTokenizer

_PICKED, _MASKED, _REPLACED = 0.15, 0.8, 0.1


def mask_tokens(text: Tokens, tokenize: TextTokenizer, rng: np.random.Generator) -> Example:
    """An example with one "choice", whose score is the summed log-probability of the picked tokens."""
    ids = np.array(text.ids)
    # The mask is special too, so a cloze question's blank is never a target.
    is_ordinary = np.array([id not in tokenize.special_ids for id in text.ids])
    picked = np.flatnonzero((rng.random(len(ids)) < _PICKED) & is_ordinary)
    fate = rng.random(len(picked))
    others = rng.choice(tokenize.ordinary_ids, len(picked))
    ids[picked] = np.select([fate < _MASKED, fate < _MASKED + _REPLACED], [tokenize.mask_id, others], ids[picked])
    reads = [Read(0, position, text.ids[position], 0, 1.0) for position in picked.tolist()]
    return Example([text._replace(ids=tuple(ids.tolist()))], reads, choices=1, text=text, normalised=True)
