"""The questions that a run's flags name."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hf_mcqa.data import QuestionSet, load_questions
from hf_mcqa.data.loading import SAMPLE_TRAIN, SAMPLE_VALIDATION, Labels
from hf_mcqa.data.splits import count_overlap, hold_out
from hf_mcqa.data.store import fingerprint
from hf_mcqa.errors import DataError, SettingsError

logger = logging.getLogger(__name__)

# Not --seed: runs that differ only in their seed must be scored on the same questions.
DEFAULT_SPLIT_SEED = 0


@dataclass
class RunData:
    train: Sequence[Any] | None = None
    validation: Sequence[Any] | None = None
    test: Sequence[Any] | None = None
    unlabeled: Sequence[Any] | None = None

    def identity(self) -> dict[str, str]:
        return {f"{name} data": fingerprint(questions) for name, questions in vars(self).items() if questions}


def load_run_data(args: Any) -> RunData:
    splits = _load_dataset(args) if args.dataset_name else {}
    train = args.train_file or splits.get("train")
    validation = args.validation_file or next((splits[n] for n in ("validation", "dev", "val") if n in splits), None)
    test = args.test_file or (splits.get("test") if args.do_predict else None)
    if args.dataset_name and (args.do_eval or args.do_predict) and not args.do_train:
        train = None
    if train is None and validation is None and test is None and not args.dataset_name:
        logger.warning("No data was named, so this run uses the small sample in the package. See --train_file.")
        train, validation = SAMPLE_TRAIN, SAMPLE_VALIDATION
    for wanted, found, flag in ((args.do_train, train, "train"), (args.do_predict, test, "test")):
        if wanted and found is None:
            raise SettingsError(f"There is no {flag} data. Name it with --{flag}_file.")

    def load(source: Any, labels: Labels) -> QuestionSet | None:
        return None if source is None else load_questions(source, args, labels=labels)

    training, held = load(train, "required"), load(validation, "required")
    if training and held is None and args.validation_split:
        seed = DEFAULT_SPLIT_SEED if args.data_seed is None else args.data_seed
        training, held = hold_out(training, args.validation_split, seed)
        logger.info("Holding out %s training questions for validation.", f"{len(held):,}")
    data = RunData(
        training[: args.max_train_samples] if training and args.max_train_samples else training,
        held[: args.max_eval_samples] if held and args.max_eval_samples else held,
        load(test, "optional"),
        load(args.unlabeled_file, "ignored"),
    )
    report_overlap(data.validation or (), data.train or ())
    return data


def report_overlap(validation: Sequence[Any], training: Sequence[Any]) -> None:
    if validation and (overlap := count_overlap(validation, training)):
        logger.warning("%d of %d validation questions are also in the training data.", overlap, len(validation))


def _load_dataset(args: Any) -> Any:
    import datasets

    try:
        return datasets.load_dataset(args.dataset_name, args.dataset_config_name)
    except Exception as error:  # datasets has no common base for its errors
        raise DataError(f"Cannot load the data set {args.dataset_name}: {error.__cause__ or error}") from error
