"""Searching an index."""

import json
import os
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy import sparse

from hf_mcqa.data.settings_files import check_format
from hf_mcqa.errors import DataError
from hf_mcqa.knowledge.shards import Shard, idf
from hf_mcqa.knowledge.terms import Terms

FORMAT = 1
INDEX_FILE = "index.json"
_QUERIES_AT_ONCE = 64


def shard_folder(index: Path, number: int) -> Path:
    return index / f"shard-{number:05}"


class SentenceIndex:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        try:
            record = json.loads((self.path / INDEX_FILE).read_text(encoding="utf-8"))
            self.size, shards = record["sentences"], record["shards"]
            check_format(record["format"], FORMAT, self.path)
        except (OSError, UnicodeError, json.JSONDecodeError, KeyError, TypeError):
            raise DataError(f"{self.path} is not an index. Build one with hf-mcqa index.") from None
        self.shards = [Shard(shard_folder(self.path, number)) for number in range(shards)]
        self.to_terms = Terms()

    def search(self, questions: Sequence[tuple[str, Sequence[str]]], count: int) -> list[list[list[str]]]:
        """For each (stem, choices): for each choice, the best sentences for stem + choice, best first."""
        queries = []
        for stem, choices in questions:
            stem_terms = self.to_terms(stem)
            queries += [stem_terms + self.to_terms(choice) for choice in choices]
        try:
            found = iter(self._texts(self.best(queries, count)))
        except (OSError, ValueError, EOFError) as error:
            raise DataError(f"The index {self.path} is damaged ({error}). Build it again.") from None
        return [[next(found) for _ in choices] for _, choices in questions]

    def best(self, queries: list[list[int]], count: int) -> list[list[tuple[float, int, int]]]:
        """For each query, up to `count` of (minus its score, shard, row), in order."""
        terms, columns = np.unique(
            np.array([t for query in queries for t in query], dtype=np.int64), return_inverse=True
        )
        rarity = idf(np.sum([shard.holders(terms) for shard in self.shards], axis=0), self.size).astype(np.float32)
        bounds = np.cumsum([0, *map(len, queries)])
        wanted = sparse.csr_array((rarity[columns], columns, bounds), shape=(len(queries), len(terms)))
        best: list[list[tuple[float, int, int]]] = [[] for _ in queries]
        for number, shard in enumerate(self.shards):
            for hits, (values, rows) in zip(best, _products(wanted, shard.weights(terms)), strict=True):
                floor = np.partition(values, -count)[-count] if len(values) > count else 0
                top = np.flatnonzero(values >= floor)
                hits += [
                    (-value, number, row) for value, row in zip(values[top].tolist(), rows[top].tolist(), strict=True)
                ]
                hits[:] = sorted(hits)[:count]
        return best

    def _texts(self, best: list[list[tuple[float, int, int]]]) -> list[list[str]]:
        rows: dict[int, list[int]] = {}
        for _, shard, row in (hit for hits in best for hit in hits):
            rows.setdefault(shard, []).append(row)
        texts = {shard: iter(self.shards[shard].sentences(wanted)) for shard, wanted in rows.items()}
        return [[next(texts[shard]) for _, shard, _ in hits] for hits in best]


def _products(queries: sparse.csr_array, weights: sparse.csr_array) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each query's scores and their sentences. A few at a time, since one common word matches most of a shard."""
    for first in range(0, queries.shape[0], _QUERIES_AT_ONCE):
        scores = queries[first : first + _QUERIES_AT_ONCE] @ weights
        yield from ((scores.data[start:stop], scores.indices[start:stop]) for start, stop in pairwise(scores.indptr))
