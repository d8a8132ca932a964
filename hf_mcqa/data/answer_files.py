"""--answers_file: answers that are kept apart from their questions, in order or by id."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hf_mcqa.data.cells import cell_text
from hf_mcqa.data.names import usually
from hf_mcqa.data.options import ReadOptions
from hf_mcqa.data.rows import json_values, open_text, read_rows
from hf_mcqa.data.tables import read_delimited
from hf_mcqa.errors import DataError


class _AnswerTable:
    """The `TableShape` of answers, with or without their questions' ids."""

    quoted = True

    def is_header(self, names: list[str]) -> bool:
        return bool(usually("answer", tuple(names)))

    def is_record(self, cells: Mapping[str, Any]) -> bool:
        return self.is_header(list(cells))

    def names_without_header(self, rows: list[list[str]]) -> list[str] | None:
        return {1: ["answer"], 2: ["id", "answer"]}.get(len(rows[0]))

    def why_no_header(self, names: list[str]) -> str:
        return "expected an answer on each line, an id and an answer, or a header that names the answers"


class AnswersFile:
    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        pairs = _read_pairs(path, options)
        self._keys = [key for _, key in pairs]
        self._by_id = dict(pairs) if pairs and all(id for id, _ in pairs) else None
        if self._by_id is not None and len(self._by_id) < len(pairs):
            raise DataError(f"{path} gives an id twice, so its answers cannot be matched with their questions.")
        self._asked = 0

    def key(self, id: str, is_usable: bool) -> Any:
        """The next question's key."""
        self._asked += 1
        if self._by_id is None:
            return self._keys[self._asked - 1] if self._asked <= len(self._keys) else None
        if id not in self._by_id and is_usable:
            raise DataError(
                f"{self.path} has no answer for the question with the id {id!r}. Name the questions' ids with "
                "--id_column, or leave the ids out of the answers to match them in order."
            )
        return self._by_id.get(id)

    def check_count(self) -> None:
        if self._by_id is None and self._asked != len(self._keys):
            raise DataError(f"{self.path} has {len(self._keys):,} answers for {self._asked:,} questions.")


def _read_pairs(path: Path, options: ReadOptions) -> list[tuple[str, Any]]:
    """Each answer with its question's id, or with "" if the file has no ids."""
    shape, options = _AnswerTable(), ReadOptions(encoding=options.encoding)
    suffix = path.suffix.lower()
    if suffix in (".json", ".jsonl"):
        values = [value for _, value in json_values(path, options)]
        if len(values) == 1 and isinstance(values[0], dict) and not shape.is_record(values[0]):
            if not any(isinstance(key, dict | list) for key in values[0].values()):
                return list(values[0].items())
        elif not any(isinstance(value, dict) for value in values):
            return [("", value) for value in values]
    if suffix in (".json", ".jsonl", ".parquet", ".xlsx"):
        rows = list(read_rows(path, options, shape))
    else:
        with open_text(path, options, newline="") as file:
            rows = list(read_delimited(path, file, shape))
    pairs = []
    for place, cells, fault, _ in rows:
        answers, ids = (usually(part, tuple(cells)) for part in ("answer", "id"))
        if fault or not answers:
            raise DataError(f"{place}: {fault or 'found no answer'}.")
        pairs.append((cell_text(cells[ids[0]]) if ids else "", cells[answers[0]]))
    return pairs
