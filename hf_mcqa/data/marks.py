"""The marks that name choices: B, (b), Ｂ, 2, ②, イ."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase

_KANA = "アイウエオカキクケコサシスセソタチツテト"
_ALPHABETS = [
    ascii_uppercase,
    ascii_lowercase,
    *("".join(chr(ord(letter) + 0xFEE0) for letter in case) for case in (ascii_uppercase, ascii_lowercase)),
    _KANA,
    "".join(map(chr, range(ord("①"), ord("⑳") + 1))),
]
_MARK = re.compile(r"[(\[【]?\s*(?:(\d{1,4})(?:\.0+)?|([A-Za-zア-ト]))\s*[)\]】.:]?")
_LEADING_MARK = re.compile(r"([(（]\w[)）]|[①-⑳]|\w[)）．]|\w[.:](?=\s))\s*(\S.*)", re.DOTALL)


@lru_cache(maxsize=4_096)
def plain_mark(text: str) -> str | None:
    """ "(b)" gives "B", "②" and "2.0" give "2"; anything that is no mark gives None."""
    match = _MARK.fullmatch(unicodedata.normalize("NFKC", text))
    if match is None:
        return None
    return str(int(match[1])) if match[1] else match[2].upper()


def mark_position(mark: str) -> int:
    """A number's value, or a letter's place in its alphabet from 0; -1 if it has none."""
    return int(mark) if mark.isdecimal() else max(ascii_uppercase.find(mark), _KANA.find(mark))


def split_marks(choices: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """Take the marks off choices that all carry theirs: ["(A) cat", "(B) dog"] gives ["A", "B"], ["cat", "dog"]."""
    marks, texts = [], []
    for position, choice in enumerate(choices):
        match = _LEADING_MARK.fullmatch(choice)
        mark = plain_mark(match[1]) if match else None
        if match is None or mark is None or mark_position(mark) - mark.isdecimal() != position:
            return (), choices
        marks.append(mark)
        texts.append(match[2])
    return marks, texts


def shift_mark(written: str, steps: int) -> str | None:
    """The mark `steps` further on, in the same style: shift_mark("(ｂ)", 1) is "(ｃ)"."""
    if digits := re.search(r"[0-9]+|[０-９]+", written):
        zero = "0" if digits[0].isascii() else "０"
        number = "".join(chr(ord(zero) + int(digit)) for digit in str(int(digits[0]) + steps))
        return written.replace(digits[0], number, 1)
    for alphabet in _ALPHABETS:
        for character in written:
            if character in alphabet and 0 <= alphabet.index(character) + steps < len(alphabet):
                return written.replace(character, alphabet[alphabet.index(character) + steps])
    return None
