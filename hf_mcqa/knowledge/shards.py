"""One part of an index: plain arrays in a folder, read through memory maps.

    terms                      the sorted term hashes
    starts, rows, weights      for each term, the sentences that hold it and BM25's term-frequency factor there
    text, offsets              the sentences, as UTF-8

The IDF is left out of `weights` and applied at search time, from the counts of all shards.
"""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from scipy import sparse

from hf_mcqa.knowledge.terms import Terms

_K1, _B = 1.5, 0.75


def idf(holders: np.ndarray, sentences: int) -> np.ndarray:
    """Each term's inverse document frequency, by Lucene's formula, as in bm25s."""
    return np.log1p((sentences - holders + 0.5) / (holders + 0.5))


def frequency_factor(counts: np.ndarray, relative_lengths: np.ndarray) -> np.ndarray:
    """What so many occurrences of a term are worth in a sentence of this length, by the same formula."""
    return counts / (counts + _K1 * (1 - _B + _B * relative_lengths))


def write_shard(folder: Path, sentences: Sequence[str], to_terms: Terms) -> None:
    documents = [to_terms(sentence) for sentence in sentences]
    lengths = np.array(list(map(len, documents)))
    # Term 0 is in no sentence, and keeps the table from being empty.
    terms, numbers = np.unique(np.fromiter(chain([0], *documents), np.int64), return_inverse=True)
    places = np.repeat(np.arange(len(sentences), dtype=np.int32), lengths), numbers[1:].astype(np.int32)
    counts = sparse.csc_array((np.ones(lengths.sum(), np.float32), places), shape=(len(sentences), len(terms)))
    encoded = [sentence.encode() for sentence in sentences]
    arrays = {
        "terms": terms,
        "starts": counts.indptr,
        "rows": counts.indices,
        "weights": frequency_factor(counts.data, lengths[counts.indices] / lengths.mean()).astype(np.float32),
        "text": np.frombuffer(b"".join(encoded), dtype=np.uint8),
        "offsets": np.cumsum([0, *map(len, encoded)]),
    }
    folder.mkdir()
    for name, array in arrays.items():
        np.save(folder / name, array)


class Shard:
    """Reads one shard. Its maps are opened for each use, so open files and resident pages do not grow with shards."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def holders(self, terms: np.ndarray) -> np.ndarray:
        """How many sentences hold each term."""
        return self._spans(terms)[1]

    def weights(self, terms: np.ndarray) -> sparse.csr_array:
        """BM25's term-frequency factors, [terms, sentences]."""
        starts, counts = self._spans(terms)
        bounds = np.concatenate([[0], counts.cumsum()])
        entries = np.repeat(starts - bounds[:-1], counts) + np.arange(bounds[-1])
        shape = (len(terms), len(self._array("offsets")) - 1)
        return sparse.csr_array((self._array("weights")[entries], self._array("rows")[entries], bounds), shape=shape)

    def sentences(self, rows: list[int]) -> list[str]:
        text, offsets = self._array("text"), self._array("offsets")
        return [text[offsets[row] : offsets[row + 1]].tobytes().decode() for row in rows]

    def _spans(self, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        known, starts = self._array("terms"), self._array("starts")
        at = np.searchsorted(known, terms).clip(max=len(known) - 1)
        return starts[at], np.where(known[at] == terms, starts[at + 1] - starts[at], 0)

    def _array(self, name: str) -> np.ndarray:
        return np.asarray(np.load(self.folder / f"{name}.npy", mmap_mode="r", allow_pickle=False))
