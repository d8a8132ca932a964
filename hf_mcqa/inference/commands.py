"""`hf-mcqa evaluate` and `hf-mcqa predict`, as functions."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hf_mcqa.data import Question, Source, load_questions
from hf_mcqa.data.blanks import has_blank
from hf_mcqa.data.loading import Labels
from hf_mcqa.data.writing import TABLE_SUFFIXES, write_table
from hf_mcqa.errors import SettingsError
from hf_mcqa.inference.answers import Answer, combine
from hf_mcqa.inference.options import PredictOptions
from hf_mcqa.inference.output import answer_sheet, check_answers_file, write_plain_answers
from hf_mcqa.modeling.options import default_model
from hf_mcqa.modeling.record import find_form

Models = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None


def run_evaluate(models: Models, validation: Source, options: PredictOptions | None = None) -> dict[str, Any]:
    """Accuracy, overall and by confidence; for a PET classifier, also its task's metric and groups."""
    options = options or PredictOptions()
    names, questions = read_for(models, validation, options, "required")
    answers = _answers(names, questions, options)
    rows = [(a.prediction, q.label, max(a.probabilities), a.truncated) for q, a in zip(questions, answers, strict=True)]
    predictions, labels, confidences, truncated = map(np.array, zip(*rows, strict=True))

    from hf_mcqa.inference.metrics import accuracy_by_confidence, score_task

    return score_task(questions, predictions, find_form(names[0], options)) | {
        "n": len(questions),
        "truncated": int(truncated.sum()),
        "by_confidence": accuracy_by_confidence(confidences, predictions == labels),
    }


def run_predict(
    models: Models,
    test: Source,
    options: PredictOptions | None = None,
    output_file: str | os.PathLike[str] | None = None,
    output_format: str = "full",
    overwrite: bool = False,
) -> Iterator[Answer]:
    """The answers in input order; with several models, by their mean probability. With an `output_file` they are
    written there instead, in the form its name asks for."""
    options = options or PredictOptions()
    path = check_answers_file(output_file, output_format, overwrite)
    is_sheet = path is not None and path.suffix.lower() in TABLE_SUFFIXES and output_format == "full"
    names, questions = read_for(models, test, options, "optional" if is_sheet else "ignored")
    answers = _answers(names, questions, options)
    if path is None:
        return answers
    if is_sheet:
        write_table(path, answer_sheet(questions, answers, test, options, find_form(names[0], options)))
    else:
        write_plain_answers(path, output_format, answers)
    return iter(())


def read_for(
    models: Models, source: Source, options: PredictOptions, labels: Labels
) -> tuple[list[str], Sequence[Question]]:
    """The models' names, and `source` as the first of them reads it. No model is loaded, so a bad file fails fast."""
    models = models or options.model_name_or_path or ()
    names = [str(Path(n).expanduser()) if str(n).startswith("~") else str(n) for n in _as_list(models)]
    questions = load_questions(source, options, labels=labels, form=find_form(names[0], options) if names else None)
    if not names and not all(map(has_blank, questions)):
        raise SettingsError("Name a trained model with --model_name_or_path. Only cloze questions have a default one.")
    return names or [default_model(questions)], questions


def _as_list(models: Any) -> Sequence[Any]:
    return [models] if isinstance(models, str | os.PathLike) else models


def _answers(names: list[str], questions: Sequence[Question], options: PredictOptions) -> Iterator[Answer]:
    from tqdm import tqdm

    from hf_mcqa.inference.predictor import Predictor

    def stream(name: str) -> Iterator[Answer]:
        answers = Predictor.from_pretrained(name, options).stream(questions)
        return iter(tqdm(answers, total=len(questions), unit="question", delay=1, leave=False))

    if len(names) == 1:
        return stream(names[0])
    members = [list(stream(name)) for name in names]  # one model in memory at a time
    return (combine(question, answers) for question, *answers in zip(questions, *members, strict=True))
