"""`hf-mcqa train`: read, train, evaluate and save, safely."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hf_mcqa.batching.collator import NO_LABEL
from hf_mcqa.data import Question, QuestionSet
from hf_mcqa.data.splits import without_held_out
from hf_mcqa.data.writing import as_paths, check_apart
from hf_mcqa.errors import SettingsError
from hf_mcqa.runs.answers import Answer, read_results, write_predictions
from hf_mcqa.runs.folder import RunFolder, Workplace
from hf_mcqa.runs.identity import Identity
from hf_mcqa.runs.record import read_run
from hf_mcqa.training.arguments import MultipleChoiceArguments
from hf_mcqa.training.data import RunData, input_paths, load_run_data
from hf_mcqa.training.health import Collapsed, collapse_message
from hf_mcqa.training.processes import on_main_process
from hf_mcqa.training.publishing import open_repository
from hf_mcqa.training.trainer import MultipleChoiceTrainer

logger = logging.getLogger(__name__)

_SPLIT_NAMES = {"eval": "Validation data", "test": "Test data"}
#: Fills a workplace, and returns the run's metrics. Its arguments' `output_dir` is where checkpoints go.
Work = Callable[[MultipleChoiceArguments, Workplace], dict[str, Any]]


class RunResult(NamedTuple):
    output_dir: Path
    metrics: dict[str, Any]


def run_training(args: MultipleChoiceArguments, data: RunData | None = None, reuse_finished: bool = False) -> RunResult:
    """Run what `args` describe, or resume it. `data` stands in for the files they name."""
    data = data or load_run_data(args)

    def work(args: MultipleChoiceArguments, place: Workplace) -> dict[str, Any]:
        unlabeled = data.unlabeled
        if isinstance(unlabeled, QuestionSet):
            unlabeled = without_held_out(unlabeled, [data.test], data.train)
        trainer = MultipleChoiceTrainer(
            args=args,
            train_dataset=data.train,
            eval_dataset=data.validation if data.train else data.validation or data.test,
            unlabeled_dataset=unlabeled,
        )
        return train_and_score(trainer, place, data)

    return run_in_folder(args, data.identity, work, reuse_finished)


def folder_for(args: MultipleChoiceArguments, identity: Identity) -> RunFolder:
    """The folder of the run that `args` describe, on the data that `identity` describes."""
    given = Path(args.output_dir) if args.output_dir_was_given else None
    start = _starting_checkpoint(args, given)
    is_foreign = start and not (given and given.resolve() in (start.resolve(), start.resolve().parent))
    identity = args.identity() | {"task": None} | identity
    identity["starting checkpoint"] = str(start) if is_foreign else None
    folder = RunFolder(given, identity, input_paths(args) + as_paths([args.model_name_or_path]), start)
    check_apart(folder.path, input_paths(args))
    if args.model_name_or_path and Path(args.model_name_or_path).resolve() == folder.path.resolve():
        raise SettingsError("--output_dir must not be the folder of the model that the run starts from.")
    return folder


def run_in_folder(
    args: MultipleChoiceArguments, identity: Identity, work: Work, reuse_finished: bool = False
) -> RunResult:
    """Claim the output folder, let `work` fill it, record its metrics, and push it. With `reuse_finished`, this very
    run is not done again, even under --overwrite."""
    if args.prediction_loss_only:
        raise SettingsError("--prediction_loss_only is not supported by a command: a run saves its answers.")
    args = args.with_output_dir(on_main_process(args, lambda: folder_for(args, identity).path))
    folder = folder_for(args, identity)
    may_reuse = reuse_finished or (args.push_to_hub and not args.overwrite)
    if not (may_reuse and on_main_process(args, folder.is_finished)):
        try:
            place = on_main_process(args, lambda: folder.claim(args.overwrite))
            if args.push_to_hub:  # a login that cannot write must not wait for the end of training
                args.hub_model_id = on_main_process(args, lambda: open_repository(args).name)
            metrics = work(args.with_output_dir(place.checkpoints), place)
            on_main_process(args, lambda: folder.finish(metrics, keep_checkpoints=args.save_total_limit != 1))
        except Collapsed as error:
            raise Collapsed(f"{error} Its model is kept in {on_main_process(args, folder.keep_collapsed)}.") from None
        finally:
            folder.release()
    if args.push_to_hub:
        on_main_process(args, lambda: _push(args, folder.path))
    return RunResult(folder.path, read_results(folder.path) if args.process_index == 0 else {})


def train_and_score(
    trainer: MultipleChoiceTrainer, place: Workplace, data: RunData, metrics: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Train or resume, then write the model, its answers and its card. Returns `metrics` with the run's own added, or
    raises `Collapsed`."""
    args, model, intake = trainer.args, trainer.choice_model, trainer.intake
    logger.info("Model %s, %s layout, %s.", model.name_or_path, model.task.name, _describe(trainer))
    scored = {name: intake.prepare(part) for name, part in (("eval", data.validation), ("test", data.test)) if part}
    truncated = {name: intake.survey(questions, _SPLIT_NAMES[name]) for name, questions in scored.items()}
    if data.test and data.train:
        intake.hold_out(data.test, "test")
    results = dict(metrics or {})
    collapse = None
    if data.train:
        results |= {"train_samples": len(data.train), "train_truncated": len(trainer.survey_training_data())}
        try:
            results |= _train(trainer, place)
        except Collapsed:
            collapse = Collapsed(collapse_message(trainer.state.global_step, args))
    else:
        model.require_trained()
    trainer.save_model(str(place.outputs), _internal_call=True)
    for name, questions in scored.items():
        output = trainer.predict(questions, metric_key_prefix=name)
        if model.task.has_choices and (output.label_ids == NO_LABEL).all():
            del output.metrics[f"{name}_loss"]
        trainer.log(dict(output.metrics))
        results |= output.metrics | {f"{name}_samples": len(questions), f"{name}_truncated": len(truncated[name])}
        if args.should_save and model.task.has_choices:
            write_predictions(place.outputs, name, questions, _answers(questions, output.predictions, truncated[name]))
    if args.should_save:
        trainer.card(place.destination, results).write(place.outputs)
    if collapse:
        raise collapse
    return results


def _train(trainer: MultipleChoiceTrainer, place: Workplace) -> dict[str, float]:
    checkpoint = on_main_process(trainer.args, trainer.last_checkpoint) or place.start
    if checkpoint:
        logger.info("Resuming from %s.", checkpoint)
    metrics = trainer.train(resume_from_checkpoint=checkpoint).metrics
    if not (metrics["train_steps_per_second"] or metrics["train_loss"]):  # the checkpoint was of the last step
        return {}
    return {name: value for name, value in metrics.items() if name != "total_flos"}


def _starting_checkpoint(args: MultipleChoiceArguments, folder: Path | None) -> Path | None:
    """What --resume_from_checkpoint names. `folder` itself stands for its latest checkpoint."""
    wanted = str(args.resume_from_checkpoint or False)
    if wanted.lower() == "false":
        return None
    start = folder if wanted.lower() == "true" else Path(wanted).expanduser()
    if start is None or not start.is_dir():
        raise SettingsError(f"--resume_from_checkpoint: there is no folder {start or 'to look in; name --output_dir'}.")
    return start


def _push(args: MultipleChoiceArguments, folder: Path) -> None:
    record = read_run(folder)
    assert record
    open_repository(args).upload(folder, "End of training", only=record.files)


def _answers(questions: Sequence[Question], scores: np.ndarray, truncated: set[int]) -> Iterator[Answer]:
    for index, (question, row) in enumerate(zip(questions, scores, strict=True)):
        yield Answer.from_scores(question, row, index in truncated)


def _describe(trainer: MultipleChoiceTrainer) -> str:
    args = trainer.args
    batches = "packed" if trainer.data_collator.batcher.packing else "padded"
    precision = "bf16" if args.bf16 else "fp16" if args.fp16 else "fp32"
    return f"{batches} batches, {precision} on {args.device}, learning rate {args.learning_rate:g}"
