"""Telling the user which questions the model could not read as they were written."""

import logging
from collections import Counter
from typing import Any

from hf_mcqa.batching.examples import Cut, Example

logger = logging.getLogger(__name__)


class Flaws:
    def __init__(self) -> None:
        self._cuts: Counter[Cut] = Counter()
        self._unspelled = 0
        self._first_unspelled = ""

    def add(self, question: Any, example: Example) -> None:
        self._cuts[example.cut] += 1
        if example.unspelled:
            if not self._unspelled:
                self._first_unspelled = f"{question.choices[example.unspelled[0]][:60]!r} in question {question.id}"
            self._unspelled += 1

    def report(self, name: str, total: int) -> None:
        if counts := {cut: self._cuts[cut] for cut in Cut if cut and self._cuts[cut]}:
            parts = ", ".join(f"{cut.name.lower()} in {count:,}" for cut, count in counts.items())
            share = f"{sum(counts.values()):,} of {total:,}"
            logger.warning("%s: %s questions are longer than --max_seq_length. Shortened: %s.", name, share, parts)
        if self._unspelled:
            logger.warning(
                "%s: %s questions have a choice that the model's vocabulary cannot spell, such as %s. It cannot judge "
                "such a word, or tell two of them apart.",
                name,
                f"{self._unspelled:,} of {total:,}",
                self._first_unspelled,
            )
