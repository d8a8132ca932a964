"""The results in a run's folder: its metrics, and its answers with what is needed to compare them across runs."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hf_mcqa.data import Question
from hf_mcqa.data.store import fingerprint
from hf_mcqa.data.writing import write_json_lines
from hf_mcqa.errors import DataError
from hf_mcqa.runs.answers import Answer

RESULTS_FILE = "all_results.json"


def predictions_file(folder: Path, split: str) -> Path:
    return folder / f"{split}_predictions.jsonl"


def write_predictions(folder: Path, split: str, questions: Iterable[Question], answers: Iterable[Answer]) -> None:
    """`key` tells whether two runs answered the same question; ids are often just row numbers."""
    rows = (
        answer.to_dict()
        | {"label": q.label, "choices": list(q.choices), "key": fingerprint([q.context, q.stem, q.choices, q.blank])}
        for q, answer in zip(questions, answers, strict=True)
    )
    write_json_lines(predictions_file(folder, split), rows)


def read_results(folder: Path) -> dict[str, Any]:
    return json.loads((folder / RESULTS_FILE).read_text(encoding="utf-8"))


def read_predictions(folder: Path, split: str) -> list[dict[str, Any]]:
    file = predictions_file(folder, split)
    try:
        with file.open(encoding="utf-8") as lines:
            return [json.loads(line) for line in lines]
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read {file}: {error}. Is {folder} a finished run with {split} data?") from None
