"""`hf-mcqa evaluate` and `hf-mcqa predict`, as functions."""

import heapq
import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hf_mcqa.data import Question, QuestionSet, Source, load_questions
from hf_mcqa.data.classification import RecordForm
from hf_mcqa.data.loading import Labels
from hf_mcqa.data.splits import digests
from hf_mcqa.data.writing import TABLE_SUFFIXES, as_paths
from hf_mcqa.inference.options import PredictOptions
from hf_mcqa.inference.output import check_predictions_file, with_unanswered, write_answer_sheet, write_plain_answers
from hf_mcqa.inference.sheets import sheet_for
from hf_mcqa.runs import calibration
from hf_mcqa.runs.answers import Answer, Reply, combine
from hf_mcqa.runs.model_folder import (
    find_saved_settings,
    model_files,
    read_saved_settings,
    read_trained_on,
    record_form,
)
from hf_mcqa.runs.record import RUN_FILE
from hf_mcqa.runs.verdict import chance_of, wilson_interval
from hf_mcqa.tasks.defaults import models_to_answer

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    from hf_mcqa.inference.predictor import Predictor

logger = logging.getLogger(__name__)

#: A model's name or folder, a model in memory, or a `Predictor`.
type Model = str | os.PathLike[str] | PreTrainedModel | Predictor
type Models = Model | Sequence[Model] | None
type Tokenizer = PreTrainedTokenizerBase | None


class Share(NamedTuple):
    """The questions that one model answers, with their indices in the file."""

    model: Model
    indices: Sequence[int]
    questions: Sequence[Question]


def run_evaluate(
    models: Models, validation: Source, options: PredictOptions | None = None, tokenizer: Tokenizer = None
) -> dict[str, Any]:
    """Accuracy, and how far the probabilities can be trusted. A decoder also gets `acc` and `acc_norm`, and a PET
    classifier its task's metric and groups."""
    options = options or PredictOptions()
    models, questions = read_for(models, validation, options, "required")
    for model in models:
        report_trained_on(model, questions)
    answers = answers_of(models, questions, options, tokenizer)
    rows = []
    right_by_rule: dict[str, list[bool]] = defaultdict(list)
    for question, answer in zip(questions, answers, strict=True):
        rows.append((answer.prediction, question.label, max(answer.probabilities), answer.truncated))
        for rule, choice in answer.by_rule.items():
            right_by_rule[rule].append(choice == question.label)
    predictions, labels, confidences, truncated = map(np.array, zip(*rows, strict=True))

    from hf_mcqa.runs.metrics import score_task

    results = score_task(questions, predictions, form_of(models, options))
    results["accuracy_interval"] = wilson_interval(results["accuracy"], len(questions))
    for rule, hits in right_by_rule.items():
        if len(hits) == len(questions):
            share = sum(hits) / len(hits)
            results |= {rule: share, f"{rule}_interval": wilson_interval(share, len(hits))}
    hits = predictions == labels
    if options.min_probability:
        results["answered"] = calibration.above(options.min_probability, confidences, hits)
    return results | {
        "chance": chance_of(questions),
        "calibration_error": calibration.calibration_error(confidences, hits),
        "n": len(questions),
        "truncated": int(truncated.sum()),
        "by_confidence": calibration.accuracy_by_confidence(confidences, hits),
        "by_coverage": calibration.accuracy_by_coverage(confidences, hits),
    }


def run_predict(
    models: Models,
    test: Source,
    options: PredictOptions | None = None,
    output_file: str | os.PathLike[str] | None = None,
    output_format: str = "full",
    overwrite: bool = False,
    tokenizer: Tokenizer = None,
    with_scores: bool = False,
) -> Iterator[Reply]:
    """The answers in input order, with one for every row; with several models, by their mean probability. With an
    `output_file` they are written there instead, in the form its name asks for, and `with_scores` if asked."""
    options = options or PredictOptions()
    path = check_predictions_file(output_file, output_format, overwrite, inputs_of(models, test, options))
    is_sheet = path is not None and path.suffix.lower() in TABLE_SUFFIXES and output_format == "full"
    models, questions = read_for(
        models, test, replace(options, skip_invalid_rows=True), "wanted" if is_sheet else "ignored"
    )
    answers = answers_of(models, questions, options, tokenizer)
    if path and is_sheet:
        sheet = sheet_for(questions, test, options, form_of(models, options))
        write_answer_sheet(path, questions, sheet, answers, options.min_probability, with_scores)
        return iter(())
    replies = with_unanswered((answer.if_sure(options.min_probability) for answer in answers), questions)
    if path is None:
        return replies
    write_plain_answers(path, output_format, replies, with_scores)
    return iter(())


def inputs_of(models: Models, source: Source, options: PredictOptions) -> list[object]:
    """All that answering reads, and so no output may replace."""
    inputs: list[object] = [source, options.index, options.shots_file, options.answers_for(source)]
    for folder in as_paths(_as_list(models, options)):
        inputs += [*model_files(folder), folder / RUN_FILE]
    return inputs


def read_for(
    models: Models, source: Source, options: PredictOptions, labels: Labels
) -> tuple[list[Model], QuestionSet]:
    """The models that are named, and `source` as the first reads it. None is loaded, so a bad file fails fast."""
    models = _as_list(models, options)
    questions = load_questions(source, options, labels=labels, form=form_of(models, options))
    return models, questions


def default_shares(questions: QuestionSet, options: PredictOptions) -> list[Share]:
    """With no model named, each kind of question goes to the default for it."""
    shares = []
    for name, indices in models_to_answer(questions, options).items():
        logger.info("No model is named, so %s answers %d of the %d questions.", name, len(indices), len(questions))
        shares.append(Share(name, indices, questions.select(indices)))
    return shares


def in_input_order(shares: Sequence[Share], results: Iterable[Iterable[Any]]) -> Iterator[Any]:
    """Each share's results, one for each of its questions, as one stream."""
    numbered = [zip(share.indices, own, strict=True) for share, own in zip(shares, results, strict=True)]
    return (result for _, result in heapq.merge(*numbered, key=itemgetter(0)))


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


def form_of(models: list[Model], options: PredictOptions) -> RecordForm | None:
    if not models:
        return None
    model = models[0]
    if isinstance(model, str):
        return record_form(find_saved_settings(model, options.model_revision))
    if hasattr(model, "form"):  # a Predictor
        return model.form
    saved = read_saved_settings(model.config) if hasattr(model, "config") else {}
    return record_form(getattr(model, "notes", saved))


def report_trained_on(model: Model, questions: Sequence[Question]) -> None:
    trained_on = read_trained_on(model) if isinstance(model, str) else getattr(model, "trained_on", ())
    if len(trained_on) and (count := np.isin(digests(questions), trained_on).sum()):
        logger.warning("The model was trained on %d of these %d questions.", count, len(questions))


def answers_of(
    models: list[Model], questions: QuestionSet, options: PredictOptions, tokenizer: Tokenizer
) -> Iterator[Answer]:
    from tqdm import tqdm

    def stream(model: Model, asked: Sequence[Question]) -> Iterator[Answer]:
        return predictor_for(model, options, tokenizer).stream(asked)

    def shown(answers: Iterator[Answer]) -> Iterator[Answer]:
        return iter(tqdm(answers, total=len(questions), unit="question", delay=1, leave=False))

    if not models:
        shares = default_shares(questions, options)
        return shown(in_input_order(shares, [stream(share.model, share.questions) for share in shares]))
    if len(models) == 1:
        return shown(stream(models[0], questions))
    members = [list(shown(stream(model, questions))) for model in models]  # one model in memory at a time
    return (combine(question, answers) for question, *answers in zip(questions, *members, strict=True))
