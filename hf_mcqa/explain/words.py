"""Sub-words joined into words, without offsets."""

import re
from typing import NamedTuple

from transformers import PreTrainedTokenizerBase

from hf_mcqa.batching.gaps import SPACED_LETTER

_WITHIN_WORD = re.compile(SPACED_LETTER * 2)
BLANK = "___"


class Word(NamedTuple):
    text: str
    positions: list[int]


def join_words(tokenizer: PreTrainedTokenizerBase, ids: tuple[int, ...]) -> tuple[list[Word], list[int]]:
    """The words, and the positions of the special tokens. A mask is a word: the blank."""
    tokens = tokenizer.convert_ids_to_tokens(list(ids))
    special_ids = set(tokenizer.all_special_ids)
    groups: list[list[int]] = []
    specials = []

    def text(positions: list[int]) -> str:
        return tokenizer.convert_tokens_to_string([tokens[position] for position in positions]).strip()

    def continues(word: list[int], position: int) -> bool:
        if word[-1] != position - 1 or special_ids & {ids[word[-1]], ids[position]}:
            return False
        before, joined = text(word), text([*word, position])
        is_half_a_character = before.endswith("\ufffd")
        seam = joined[max(len(before) - 1, 0) :]
        return not before or is_half_a_character or tokens[position].startswith("##") or bool(_WITHIN_WORD.match(seam))

    for position, id in enumerate(ids):
        if id in special_ids and id not in (tokenizer.mask_token_id, tokenizer.unk_token_id):
            specials.append(position)
        elif groups and continues(groups[-1], position):
            groups[-1].append(position)
        else:
            groups.append([position])
    words = [Word(BLANK if ids[group[0]] == tokenizer.mask_token_id else text(group), group) for group in groups]
    return words, specials
