"""`hf-mcqa evaluate` and `hf-mcqa predict`, as functions."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from hf_mcqa.data import Question, Source, load_questions
from hf_mcqa.data.classification import RecordForm
from hf_mcqa.data.loading import Labels
from hf_mcqa.data.splits import digests
from hf_mcqa.data.writing import TABLE_SUFFIXES, as_paths, write_table
from hf_mcqa.inference.options import PredictOptions
from hf_mcqa.inference.output import answer_sheet, check_answers_file, write_plain_answers
from hf_mcqa.runs.answers import Answer, combine
from hf_mcqa.runs.model_folder import (
    find_saved_settings,
    model_files,
    read_saved_settings,
    read_trained_on,
    record_form,
)
from hf_mcqa.runs.record import RUN_FILE
from hf_mcqa.tasks.options import default_model

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    from hf_mcqa.inference.predictor import Predictor

logger = logging.getLogger(__name__)

#: A model's name or folder, a model in memory, or a `Predictor`.
Model: TypeAlias = "str | os.PathLike[str] | PreTrainedModel | Predictor"
Models: TypeAlias = "Model | Sequence[Model] | None"
Tokenizer: TypeAlias = "PreTrainedTokenizerBase | None"


def run_evaluate(
    models: Models, validation: Source, options: PredictOptions | None = None, tokenizer: Tokenizer = None
) -> dict[str, Any]:
    """Accuracy, overall and by confidence; for a PET classifier, also its task's metric and groups."""
    options = options or PredictOptions()
    models, questions = read_for(models, validation, options, "required")
    for model in models:
        _report_trained_on(model, questions)
    answers = _answers(models, questions, options, tokenizer)
    rows = [(a.prediction, q.label, max(a.probabilities), a.truncated) for q, a in zip(questions, answers, strict=True)]
    predictions, labels, confidences, truncated = map(np.array, zip(*rows, strict=True))

    from hf_mcqa.runs.metrics import accuracy_by_confidence, score_task

    return score_task(questions, predictions, _form(models[0], options)) | {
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
    tokenizer: Tokenizer = None,
) -> Iterator[Answer]:
    """The answers in input order; with several models, by their mean probability. With an `output_file` they are
    written there instead, in the form its name asks for."""
    options = options or PredictOptions()
    inputs = [test, options.index]
    for folder in as_paths(_as_list(models, options)):
        inputs += [*model_files(folder), folder / RUN_FILE]
    path = check_answers_file(output_file, output_format, overwrite, inputs)
    is_sheet = path is not None and path.suffix.lower() in TABLE_SUFFIXES and output_format == "full"
    models, questions = read_for(models, test, options, "optional" if is_sheet else "ignored")
    answers = _answers(models, questions, options, tokenizer)
    if path is None:
        return answers
    if is_sheet:
        write_table(path, answer_sheet(questions, answers, test, options, _form(models[0], options)))
    else:
        write_plain_answers(path, output_format, answers)
    return iter(())


def read_for(
    models: Models, source: Source, options: PredictOptions, labels: Labels
) -> tuple[list[Model], Sequence[Question]]:
    """The models, and `source` as the first of them reads it. No model is loaded, so a bad file fails fast."""
    models = _as_list(models, options)
    questions = load_questions(source, options, labels=labels, form=_form(models[0], options) if models else None)
    return models or [default_model(questions)], questions


def predictor_for(model: Model, options: PredictOptions, tokenizer: Tokenizer = None) -> "Predictor":
    from hf_mcqa.inference.predictor import Predictor

    if isinstance(model, Predictor):
        return model
    return Predictor.from_pretrained(model, options) if isinstance(model, str) else Predictor(model, tokenizer, options)


def _as_list(models: Models, options: PredictOptions) -> list[Model]:
    """The models that were named, or else the one in `options`, with each path as text."""
    models = models or options.model_name_or_path or []
    listed = list(models) if isinstance(models, list | tuple) else [models]
    names = [os.fspath(model) if isinstance(model, os.PathLike) else model for model in listed]
    return [str(Path(name).expanduser()) if isinstance(name, str) and name[:1] == "~" else name for name in names]


def _form(model: Model, options: PredictOptions) -> RecordForm | None:
    if isinstance(model, str):
        return record_form(find_saved_settings(model, options.model_revision))
    if hasattr(model, "form"):  # a Predictor
        return model.form
    saved = read_saved_settings(model.config) if hasattr(model, "config") else {}
    return record_form(getattr(model, "notes", saved))


def _report_trained_on(model: Model, questions: Sequence[Question]) -> None:
    trained_on = read_trained_on(model) if isinstance(model, str) else getattr(model, "trained_on", ())
    if len(trained_on) and (count := np.isin(digests(questions), trained_on).sum()):
        logger.warning("The model was trained on %d of these %d questions.", count, len(questions))


def _answers(
    models: list[Model], questions: Sequence[Question], options: PredictOptions, tokenizer: Tokenizer
) -> Iterator[Answer]:
    from tqdm import tqdm

    def stream(model: Model) -> Iterator[Answer]:
        answers = predictor_for(model, options, tokenizer).stream(questions)
        return iter(tqdm(answers, total=len(questions), unit="question", delay=1, leave=False))

    if len(models) == 1:
        return stream(models[0])
    members = [list(stream(model)) for model in models]  # one model in memory at a time
    return (combine(question, answers) for question, *answers in zip(questions, *members, strict=True))
