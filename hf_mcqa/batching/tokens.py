"""Text as token ids, and their truncation. Slow tokenizers work too: no offsets, and special tokens added as ids."""

import copy
import threading
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from transformers import PreTrainedTokenizerBase

from hf_mcqa.batching.examples import Read, Tokens
from hf_mcqa.errors import ModelError, SettingsError

Ids = tuple[int, ...]
# What a remembered text costs beyond its letters and ids, and what all of them may.
_ENTRY_BYTES, _MEMORY_BYTES = 200, 100_000_000
_UNKNOWN_LIMIT = 0.15
_FEWEST_LETTERS_TO_JUDGE = 30
_STAND_INS = 32
# Neither MeCab nor a fast tokenizer's settings may be used by two threads at once.
_lock = threading.Lock()


class Template(NamedTuple):
    """The special tokens around one or two texts: specials[0], text 0, specials[1], text 1, specials[2]."""

    specials: list[Ids]
    special_types: list[Ids]
    text_types: list[int]
    #: XLNet puts its classification token last.
    anchor_is_last: bool = False

    @property
    def size(self) -> int:
        return sum(map(len, self.specials))

    def fill(self, *texts: Ids) -> Tokens:
        ids, types = self.specials[0], self.special_types[0]
        for index, text in enumerate(texts):
            ids += text + self.specials[index + 1]
            types += (self.text_types[index],) * len(text) + self.special_types[index + 1]
        return Tokens(ids, types, len(ids) - 1 if self.anchor_is_last else 0)


NO_SPECIAL_TOKENS = Template([(), ()], [(), ()], [0])


class TextTokenizer:
    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self.tokenizer = tokenizer
        self.special_ids = frozenset(tokenizer.all_special_ids)
        self.unknown_id = tokenizer.unk_token_id
        self.single, self.pair = self._template("a"), self._template("a", "a")
        self._knows: dict[str, bool] = {}
        self._memory: dict[str, array] = {}
        self._room = 0
        self._spelled_out = {
            id: tuple(piece for part in self._encode([token[:1], token[1:]]) for piece in part)
            for token in tokenizer.all_special_tokens
            if (id := tokenizer.convert_tokens_to_ids(token)) != self.unknown_id
        }

    @property
    def mask_id(self) -> int:
        if self.tokenizer.mask_token_id is None:
            raise ModelError(f"The tokenizer of {self.tokenizer.name_or_path} has no mask token.")
        return self.tokenizer.mask_token_id

    @property
    def start_id(self) -> int:
        """What a decoder reads in place of an empty text."""
        tokenizer = self.tokenizer
        return tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id

    @cached_property
    def ordinary_ids(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.tokenizer)), list(self.special_ids))

    def known(self, read: Read) -> list[Read]:
        """`read`; or for the unknown token, the mean over tokens from all of the vocabulary. That token's own score is
        for every missing word together, and would beat most real ones."""
        if read.token != self.unknown_id:
            return [read]
        stand_ins = self.ordinary_ids[:: max(len(self.ordinary_ids) // _STAND_INS, 1)].tolist()
        return [read._replace(token=id, weight=read.weight / len(stand_ins)) for id in stand_ins]

    def unspelled(self, choices: Sequence[Ids]) -> tuple[int, ...]:
        """Which of `choices` hold a word that the vocabulary lacks."""
        return tuple(index for index, ids in enumerate(choices) if self.unknown_id in ids)

    def remembering(self) -> Self:
        """A copy that tokenizes no text twice, as far as its memory goes. Training meets each in every epoch."""
        duplicate = copy.copy(self)
        duplicate._memory, duplicate._room = {}, _MEMORY_BYTES
        return duplicate

    def __call__(self, texts: Iterable[str], with_specials: bool = False) -> dict[str, Ids]:
        """The ids of each distinct text. A "[SEP]" or "<mask>" in one stays text, unless it is `with_specials`."""
        distinct = dict.fromkeys(texts)
        if with_specials:
            return dict(zip(distinct, map(tuple, self._encode(list(distinct), with_specials)), strict=True))
        table: dict[str, Ids] = {"": ()} | {
            text: tuple(self._memory[text]) for text in distinct if text in self._memory
        }
        new = [text for text in distinct if text not in table]
        for text, ids in zip(new, self._encode(new), strict=True):
            # SentencePiece and MeCab tokenizers match special tokens even when told to split them.
            if not self._spelled_out.keys().isdisjoint(ids):
                ids = [piece for id in ids for piece in self._spelled_out.get(id, (id,))]
            table[text] = tuple(ids)
            if self._room > 0:
                self._memory[text] = array("i", ids)
                self._room -= _ENTRY_BYTES + len(text) + 4 * len(ids)
        return table

    def check_coverage(self, texts: Iterable[str]) -> None:
        """Stop if the vocabulary was made for another language."""
        counts = Counter(filter(str.isalpha, "".join(texts)))
        if counts.total() < _FEWEST_LETTERS_TO_JUDGE:
            return
        for letter, ids in self([letter for letter in counts if letter not in self._knows]).items():
            with _lock:  # a byte-level vocabulary has no unknown token: it falls back to parts of a letter
                is_in_parts = any("\ufffd" in self.tokenizer.decode([id]) for id in ids)
            self._knows[letter] = not is_in_parts and self.unknown_id not in ids
        share = sum(count for letter, count in counts.items() if not self._knows[letter]) / counts.total()
        if share > _UNKNOWN_LIMIT:
            raise ModelError(
                f"The tokenizer of {self.tokenizer.name_or_path} does not know {share:.0%} of this text's letters. "
                "Choose a --model_name_or_path for its language: tohoku-nlp/bert-base-japanese-v3 for Japanese, or "
                "FacebookAI/xlm-roberta-base for many languages."
            )

    def _encode(self, texts: list[str], with_specials: bool = False) -> list[list[int]]:
        if not texts:
            return []
        with _lock:
            return self.tokenizer(
                texts,
                add_special_tokens=False,
                split_special_tokens=not with_specials,
                return_attention_mask=False,
                return_token_type_ids=False,
                verbose=False,
            )["input_ids"]

    def _template(self, *texts: str) -> Template:
        """Learn where the tokenizer puts its special tokens by watching it do so."""
        length = len(self._encode([texts[0]])[0])
        with _lock:
            probe = self.tokenizer(*texts, return_special_tokens_mask=True, return_token_type_ids=True)
        ids, types = tuple(probe["input_ids"]), tuple(probe["token_type_ids"])
        ordinary = [index for index, is_special in enumerate(probe["special_tokens_mask"]) if not is_special]
        starts = ordinary[::length]
        ends = [start + length for start in starts]
        gaps = [slice(end, next_start) for end, next_start in zip([0, *ends], [*starts, len(ids)], strict=True)]
        anchor_is_last = ids[-1] == self.tokenizer.cls_token_id != ids[0]
        return Template([ids[g] for g in gaps], [types[g] for g in gaps], [types[s] for s in starts], anchor_is_last)


def share_room(lengths: Sequence[int], room: int) -> list[int]:
    """How much of each part to keep when the longest is shortened first.

    >>> share_room([100, 3, 40], 33)
    [15, 3, 15]
    """
    if room < sum(map(bool, lengths)):
        raise SettingsError("--max_seq_length leaves no room for the question's text. Raise it.")
    kept = list(lengths)
    for done, index in enumerate(sorted(range(len(kept)), key=kept.__getitem__)):
        kept[index] = min(kept[index], room // (len(kept) - done))
        room -= kept[index]
    return kept


def last(ids: Ids, count: int) -> Ids:
    return ids[max(len(ids) - count, 0) :]
