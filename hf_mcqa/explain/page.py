"""The page: attention summed over words, in one file with its style and script inside."""

import base64
import html
import re
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from transformers import PreTrainedTokenizerBase

from hf_mcqa.batching.gaps import SPACED_LETTER
from hf_mcqa.data.japanese import JAPANESE, japanese_words
from hf_mcqa.data.writing import render_template
from hf_mcqa.tasks.prompts import KANA

_WITHIN_WORD = re.compile(SPACED_LETTER * 2)
BLANK, _BAR = "___", "│"


class Word(NamedTuple):
    text: str
    positions: list[int]


def join_words(
    tokenizer: PreTrainedTokenizerBase, ids: tuple[int, ...], branches: tuple[int, ...] = ()
) -> tuple[list[Word], list[int]]:
    """The words, and the positions of the special tokens. A mask is a word: the blank. In a tree, a bar with no
    positions stands before each branch."""
    tokens = tokenizer.convert_ids_to_tokens(list(ids))
    special_ids = set(tokenizer.all_special_ids)
    groups: list[list[int]] = []
    specials = []

    def text(positions: list[int]) -> str:
        return tokenizer.convert_tokens_to_string([tokens[position] for position in positions]).strip()

    def shown(positions: list[int]) -> str:
        if not positions:
            return _BAR
        return BLANK if ids[positions[0]] == tokenizer.mask_token_id else text(positions)

    def continues(word: list[int], position: int) -> bool:
        if word[-1:] != [position - 1] or special_ids & {ids[word[-1]], ids[position]}:
            return False
        before, joined = text(word), text([*word, position])
        is_half_a_character = before.endswith("\ufffd")
        seam = joined[max(len(before) - 1, 0) :]
        return not before or is_half_a_character or tokens[position].startswith("##") or bool(_WITHIN_WORD.match(seam))

    for position, id in enumerate(ids):
        if branches and position and branches[position] != branches[position - 1]:
            groups.append([])
        if id in special_ids and id not in (tokenizer.mask_token_id, tokenizer.unk_token_id):
            specials.append(position)
        elif groups and continues(groups[-1], position):
            groups[-1].append(position)
        else:
            groups.append([position])
    return _in_japanese_words([Word(shown(group), group) for group in groups]), specials


def _in_japanese_words(pieces: list[Word]) -> list[Word]:
    """Join the pieces that MeCab takes for parts of one word. Most tokenizers know no word boundaries in Japanese."""
    texts = ["".join(piece.text.split()) for piece in pieces]
    if not KANA.search("".join(texts)):
        return pieces
    boundaries = set(accumulate(len(word.text) for word in japanese_words("".join(texts))))
    words, offset = pieces[:1], len(texts[0])
    for (before, text), piece in zip(pairwise(texts), pieces[1:], strict=True):
        if offset not in boundaries and JAPANESE.match(before[-1:]) and JAPANESE.match(text):
            words[-1] = Word(words[-1].text + text, words[-1].positions + piece.positions)
        else:
            words.append(piece)
        offset += len(text)
    return words


@dataclass(frozen=True)
class Page:
    html: str

    def _repr_html_(self) -> str:
        """The page in a frame, which keeps its style and script apart from a notebook's."""
        frame = '<iframe sandbox="allow-scripts" style="width:100%;height:720px;border:0" srcdoc="{}"></iframe>'
        return frame.format(html.escape(self.html))


def packed_shades(maps: np.ndarray, words: list[Word], specials: list[int]) -> str:
    """[kinds, layers, heads, tokens] as base64 bytes [kinds, layers, heads, words + 2].

    Each head has the square root of each word's share, of the special tokens' share, and of its total relative to the
    layer's largest, times 255. Square roots keep small shares apart.
    """
    membership = np.zeros((maps.shape[-1], len(words) + 1), dtype=np.float32)
    for column, positions in enumerate([*(word.positions for word in words), specials]):
        membership[positions, column] = 1
    sums = maps @ membership
    totals = sums.sum(-1, keepdims=True).clip(1e-20)
    shares = np.concatenate([sums / totals, totals / totals.max(-2, keepdims=True)], axis=-1)
    return base64.b64encode(np.rint(255 * np.sqrt(shares)).astype(np.uint8).tobytes()).decode()


def render(data: dict[str, Any]) -> Page:
    return Page(render_template(Path(__file__).with_name("page.html"), data=data))
