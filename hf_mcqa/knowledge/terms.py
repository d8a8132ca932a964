"""Text as search terms: stemmed English words, and Japanese content words."""

import hashlib
import re
import threading
import unicodedata
from functools import lru_cache

from hf_mcqa.data.japanese import JAPANESE, japanese_words
from hf_mcqa.imports import import_extra

_WORD = re.compile(r"\w+")


class Terms:
    """Turns text into terms. They are 64-bit hashes, so shards need no shared vocabulary, and none is in memory."""

    def __init__(self) -> None:
        self._stop_words = frozenset(import_extra("bm25s.stopwords", "retrieval").STOPWORDS_EN_PLUS)
        self._stemmer = import_extra("Stemmer", "retrieval").Stemmer("english")
        self._term = lru_cache(maxsize=200_000)(self._hash)
        self._lock = threading.Lock()  # the stemmer is not thread-safe

    def __call__(self, text: str) -> list[int]:
        text = unicodedata.normalize("NFKC", text).lower()
        if JAPANESE.search(text):  # bm25s would take a whole clause as one word
            words = [word.text for word in japanese_words(text) if not word.is_function_word]
        else:
            words = _WORD.findall(text)
        with self._lock:
            return [self._term(word) for word in words if word not in self._stop_words]

    def _hash(self, word: str) -> int:
        return int.from_bytes(
            hashlib.blake2b(self._stemmer.stemWord(word).encode(), digest_size=8).digest(), signed=True
        )
