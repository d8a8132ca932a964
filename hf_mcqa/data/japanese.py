"""Japanese text as words, by MeCab."""

import re
import threading
from functools import cache
from typing import Any, NamedTuple

JAPANESE = re.compile("[\u3040-\u30ff\u3400-\u9fff]")
_FUNCTION_WORDS = ("助詞", "助動詞", "補助記号", "空白")
_lock = threading.Lock()  # MeCab is not thread-safe


class JapaneseWord(NamedTuple):
    text: str
    is_function_word: bool


def japanese_words(text: str) -> list[JapaneseWord]:
    with _lock:
        return [JapaneseWord(word.surface, word.feature_raw.startswith(_FUNCTION_WORDS)) for word in _tagger()(text)]


@cache
def _tagger() -> Any:
    import fugashi
    import unidic_lite

    return fugashi.GenericTagger(f'-d "{unidic_lite.DICDIR}" -r "{unidic_lite.DICDIR}/mecabrc"')
