"""The questions that a run's flags name."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hf_mcqa.data import QuestionSet, load_questions
from hf_mcqa.data.loading import SAMPLE_TRAIN, SAMPLE_VALIDATION, Labels, load_files
from hf_mcqa.data.splits import hold_out
from hf_mcqa.data.store import fingerprint
from hf_mcqa.data.writing import as_paths
from hf_mcqa.errors import DataError, SettingsError
from hf_mcqa.runs.model_folder import read_trained_on
from hf_mcqa.training.arguments import MultipleChoiceArguments

logger = logging.getLogger(__name__)

# Not --seed: runs that differ only in their seed must be scored on the same questions.
DEFAULT_SPLIT_SEED = 0


@dataclass
class RunData:
    train: Sequence[Any] | None = None
    validation: Sequence[Any] | None = None
    test: Sequence[Any] | None = None
    unlabeled: Sequence[Any] | None = None

    @cached_property
    def identity(self) -> dict[str, Any]:
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        identity = {f"{name} data": fingerprint(part) if part else None for name, part in parts.items()}
        targets = enumerate(getattr(question, "soft_label", ()) for question in self.train or ())
        soft_labels = [(index, list(target)) for index, target in targets if len(target)]
        return identity | {"soft labels": fingerprint(soft_labels) if soft_labels else None}


def load_run_data(args: MultipleChoiceArguments) -> RunData:
    splits = _load_dataset(args) if args.dataset_name else {}
    train = args.train_file or splits.get("train")
    validation = args.validation_file or next((splits[n] for n in ("validation", "dev", "val") if n in splits), None)
    test = args.test_file or (splits.get("test") if args.do_predict else None)
    if args.dataset_name and (args.do_eval or args.do_predict) and not args.do_train:
        train = None
    is_taught = args.teacher and args.unlabeled_file
    if train is None and validation is None and test is None and not (args.dataset_name or is_taught):
        logger.warning("No data was named, so this run uses the small sample in the package. See --train_file.")
        train, validation = SAMPLE_TRAIN, SAMPLE_VALIDATION
    for wanted, found, flag in ((args.do_train, train, "train"), (args.do_predict, test, "test")):
        if wanted and found is None:
            raise SettingsError(f"There is no {flag} data. Name it with --{flag}_file.")

    in_turn = args.options.for_each_file()

    def load(source: Any, labels: Labels) -> QuestionSet | None:
        return None if source is None else load_questions(source, next(in_turn), labels=labels)

    files = args.options.train_files
    training = load_files(files, next(in_turn), "required") if files else load(train, "required")
    held = load(validation, "required")
    if training and held is None and args.validation_split:
        seed = DEFAULT_SPLIT_SEED if args.data_seed is None else args.data_seed
        seen = np.concatenate([read_trained_on(name) for name in (args.model_name_or_path, *args.options.teachers)])
        training, held = hold_out(training, args.validation_split, seed, seen)
        logger.info("Holding out %s training questions for validation.", f"{len(held):,}")
    return RunData(
        training[: args.max_train_samples] if training and args.max_train_samples else training,
        held[: args.max_eval_samples] if held and args.max_eval_samples else held,
        load(test, "optional"),
        load(args.unlabeled_file, "ignored"),
    )


def input_paths(args: MultipleChoiceArguments) -> list[Path]:
    """The files and folders that a run reads its questions from."""
    names = ("validation_file", "test_file", "unlabeled_file", "shots_file", "dataset_name", "index")
    files = [*args.options.train_files, *(getattr(args, name) for name in names)]
    return as_paths([*files, *map(args.options.answers_for, files), *args.options.teachers])


def _load_dataset(args: MultipleChoiceArguments) -> Any:
    import datasets

    try:
        return datasets.load_dataset(args.dataset_name, args.dataset_config_name)
    except Exception as error:  # datasets has no common base for its errors
        raise DataError(f"Cannot load the data set {args.dataset_name}: {error.__cause__ or error}") from error
