"""Finished runs, matched question by question."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hf_mcqa.errors import DataError
from hf_mcqa.inference.results import read_predictions
from hf_mcqa.training.run_folder import RUN_FILE, read_run

_NEAR_UNIFORM = 0.02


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
        """Whether it gives all choices nearly the same probability."""
        return bool(np.mean([max(row["probabilities"]) - 1 / len(row["choices"]) for row in self.rows]) < _NEAR_UNIFORM)


def find_runs(path: str | Path, split: str) -> list[Run]:
    """The run in a folder, or the runs in its subfolders, such as one setting of a study."""
    path = Path(path).expanduser()
    folders = [path] if read_run(path) else sorted(file.parent for file in path.glob(f"*/{RUN_FILE}"))
    if not folders:
        raise DataError(f"{path} holds no run.")
    if unfinished := [folder for folder in folders if (read_run(folder) or {}).get("status") != "finished"]:
        raise DataError(f"{unfinished[0]} has not finished.")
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
