"""Finished runs, matched question by question, and `hf-mcqa ensemble`, which combines their saved answers."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hf_mcqa.data import Question, Source
from hf_mcqa.errors import DataError, SettingsError
from hf_mcqa.inference.commands import answers_of, read_for, report_trained_on
from hf_mcqa.inference.options import PredictOptions
from hf_mcqa.runs.answers import COMBINATIONS, Answer, combine, have_collapsed, prediction_row, read_predictions
from hf_mcqa.runs.identity import Identity
from hf_mcqa.runs.record import RUN_FILE, read_run


@dataclass
class Run:
    folder: Path
    #: The lines of its predictions file.
    rows: list[dict[str, Any]]

    @cached_property
    def identity(self) -> Identity:
        record = read_run(self.folder)
        return record.identity if record else {}

    @property
    def hits(self) -> np.ndarray:
        return np.array([row["prediction"] == row["label"] for row in self.rows if row["label"] is not None])

    @property
    def collapsed(self) -> bool:
        return have_collapsed(*([row[key] for row in self.rows] for key in ("choices", "probabilities", "label")))


def find_runs(path: str | Path, split: str) -> list[Run]:
    """The run in a folder, or the runs in its subfolders, such as one setting of a study."""
    folders = _finished_folders(Path(path).expanduser())
    if not folders:
        raise DataError(f"{path} holds no run.")
    return [Run(folder, read_predictions(folder, split)) for folder in folders]


def score_afresh(name: str, source: Source, options: PredictOptions) -> list[Run]:
    """The answers to `source` of the runs in the folder `name`, or else of the model of that name."""
    runs = []
    for model in list(map(str, _finished_folders(Path(name).expanduser()))) or [name]:
        models, questions = read_for(model, source, options, "required")
        report_trained_on(models[0], questions)
        answers = answers_of(models, questions, options, None)
        runs.append(Run(Path(model), [prediction_row(*pair) for pair in zip(questions, answers, strict=True)]))
    return runs


def _finished_folders(path: Path) -> list[Path]:
    folders = [path] if read_run(path) else sorted(file.parent for file in path.glob(f"[!.]*/{RUN_FILE}"))
    for folder in folders:
        record = read_run(folder)
        if record is None or record.status == "started":
            raise DataError(f"{folder} has not finished.")
    return folders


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


def run_ensemble(
    folders: Sequence[str | os.PathLike[str]], method: str = "probability", split: str = "eval"
) -> tuple[dict[str, Any], list[Answer]]:
    """The ensemble's metrics and its answers. Each folder is a run, or holds several."""
    runs = [run for folder in folders for run in find_runs(Path(folder), split)]
    if len(runs) < 2 or method not in COMBINATIONS:
        raise SettingsError(f"An ensemble needs two or more runs, and one of the methods {', '.join(COMBINATIONS)}.")
    align(runs)
    answers, hits = [], []
    for rows in zip(*(run.rows for run in runs), strict=True):
        question = Question(rows[0]["key"], rows[0]["choices"], id=rows[0]["id"])
        members = [Answer(r["id"], r["prediction"], r["choice"], r["probabilities"], [], r["truncated"]) for r in rows]
        answers.append(combine(question, members, method))
        if rows[0]["label"] is not None:
            hits.append(answers[-1].prediction == rows[0]["label"])
    metrics: dict[str, Any] = {"method": method, "runs": len(runs), "n": len(answers)}
    if hits:
        scores = [float(run.hits.mean()) for run in runs]
        metrics |= {
            "accuracy": float(np.mean(hits)),
            "mean_run_accuracy": float(np.mean(scores)),
            "run_accuracies": scores,
        }
    return metrics, answers
