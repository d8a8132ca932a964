"""Finished runs, matched question by question."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hf_mcqa.errors import DataError
from hf_mcqa.runs.answers import have_collapsed
from hf_mcqa.runs.record import RUN_FILE, read_run
from hf_mcqa.runs.results import read_predictions


@dataclass
class Run:
    folder: Path
    #: The lines of its predictions file.
    rows: list[dict[str, Any]]

    @property
    def hits(self) -> np.ndarray:
        return np.array([row["prediction"] == row["label"] for row in self.rows if row["label"] is not None])

    @property
    def collapsed(self) -> bool:
        return have_collapsed(*([row[key] for row in self.rows] for key in ("choices", "probabilities", "label")))


def find_runs(path: str | Path, split: str) -> list[Run]:
    """The run in a folder, or the runs in its subfolders, such as one setting of a study."""
    path = Path(path).expanduser()
    folders = [path] if read_run(path) else sorted(file.parent for file in path.glob(f"[!.]*/{RUN_FILE}"))
    if not folders:
        raise DataError(f"{path} holds no run.")
    for folder in folders:
        record = read_run(folder)
        if record is None or record.status == "started":
            raise DataError(f"{folder} has not finished.")
    return [Run(folder, read_predictions(folder, split)) for folder in folders]


def align(runs: Sequence[Run]) -> None:
    """Put every run's rows in the first one's order, or refuse runs on different data."""
    first = runs[0]
    wanted = [_question(row) for row in first.rows]
    places = sorted(range(len(wanted)), key=wanted.__getitem__)
    for run in runs[1:]:
        rows = sorted(run.rows, key=_question)
        if list(map(_question, rows)) != sorted(wanted):
            raise DataError(f"{run.folder} and {first.folder} were not scored on the same questions and answers.")
        run.rows = [row for _, row in sorted(zip(places, rows, strict=True), key=lambda pair: pair[0])]


def _question(row: dict[str, Any]) -> tuple[str, str]:
    return row["key"], str(row["label"])
