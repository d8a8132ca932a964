"""Text as search terms: stemmed English words, and Japanese content words."""

import hashlib
import re
import threading
import unicodedata
from functools import cached_property, lru_cache
from typing import Any

from hf_mcqa.imports import import_extra

_JAPANESE = re.compile("[\u3040-\u30ff\u3400-\u9fff]")
_WORD = re.compile(r"\w+")
_JAPANESE_FUNCTION_WORDS = ("助詞", "助動詞", "補助記号", "空白")


class Terms:
    """Turns text into terms. They are 64-bit hashes, so shards need no shared vocabulary, and none is in memory."""

    def __init__(self) -> None:
        self._stop_words = frozenset(import_extra("bm25s.stopwords", "retrieval").STOPWORDS_EN_PLUS)
        self._stemmer = import_extra("Stemmer", "retrieval").Stemmer("english")
        self._term = lru_cache(maxsize=200_000)(self._hash)
        self._lock = threading.Lock()  # neither the stemmer nor MeCab is thread-safe

    def __call__(self, text: str) -> list[int]:
        text = unicodedata.normalize("NFKC", text).lower()
        with self._lock:
            if _JAPANESE.search(text):  # bm25s would take a whole clause as one word
                words = [
                    w.surface for w in self._tagger(text) if not w.feature_raw.startswith(_JAPANESE_FUNCTION_WORDS)
                ]
            else:
                words = _WORD.findall(text)
            return [self._term(word) for word in words if word not in self._stop_words]

    @cached_property
    def _tagger(self) -> Any:
        import fugashi
        import unidic_lite

        return fugashi.GenericTagger(f'-d "{unidic_lite.DICDIR}" -r "{unidic_lite.DICDIR}/mecabrc"')

    def _hash(self, word: str) -> int:
        return int.from_bytes(
            hashlib.blake2b(self._stemmer.stemWord(word).encode(), digest_size=8).digest(), signed=True
        )
