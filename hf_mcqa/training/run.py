"""`hf-mcqa train`: read, train, evaluate and save, safely."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from accelerate.utils import broadcast_object_list

from hf_mcqa.data import Question
from hf_mcqa.errors import McqaError, SettingsError
from hf_mcqa.inference.answers import Answer
from hf_mcqa.inference.results import read_results, write_predictions
from hf_mcqa.modeling.loading import require_trained
from hf_mcqa.training import hub
from hf_mcqa.training.arguments import MultipleChoiceArguments
from hf_mcqa.training.identity import settings_identity
from hf_mcqa.training.run_data import RunData, load_run_data
from hf_mcqa.training.run_folder import RunFolder
from hf_mcqa.training.trainer import MultipleChoiceTrainer

logger = logging.getLogger(__name__)

_SPLIT_NAMES = {"eval": "Validation data", "test": "Test data"}


class RunResult(NamedTuple):
    output_dir: Path
    metrics: dict[str, Any]


def run_training(
    args: MultipleChoiceArguments,
    data: RunData | None = None,
    make_trainer: Callable[..., MultipleChoiceTrainer] = MultipleChoiceTrainer,
    reuse_finished: bool = False,
) -> RunResult:
    """Run what `args` describe, or resume it. `data` stands in for the files they name."""
    data = data or load_run_data(args)

    def work(folder: RunFolder) -> dict[str, Any]:
        trainer = make_trainer(
            args=args,
            train_dataset=data.train,
            eval_dataset=data.validation or data.test,
            unlabeled_dataset=data.unlabeled,
        )
        return train_and_score(trainer, folder, data, args.overwrite)

    return run_in_folder(args, data.identity(), work, reuse_finished)


def run_in_folder(
    args: Any, identity: dict[str, Any], work: Callable[[RunFolder], dict[str, Any]], reuse_finished: bool = False
) -> RunResult:
    """Claim the output folder, let `work` fill it, record its metrics, and push it. A finished run is only pushed."""
    identity = settings_identity(args) | identity
    given = args.output_dir if args.output_dir_was_given else None
    args.output_dir = _on_main_process(args, lambda: str(RunFolder(given, identity).path))
    if args.model_name_or_path and Path(args.model_name_or_path).resolve() == Path(args.output_dir).resolve():
        raise SettingsError("--output_dir must not be the folder of the model that the run starts from.")
    folder = RunFolder(args.output_dir, identity)
    if not (_on_main_process(args, folder.is_finished) and not args.overwrite and (reuse_finished or args.push_to_hub)):
        _on_main_process(args, lambda: folder.claim(args.overwrite))
        try:
            if args.push_to_hub:  # a missing login must not wait for the end of training
                _on_main_process(args, lambda: hub.open_repository(args))
            metrics = work(folder)
            _on_main_process(args, lambda: folder.finish(metrics, keep_checkpoints=args.save_total_limit != 1))
        finally:
            folder.release()
    if args.push_to_hub:
        _on_main_process(args, lambda: hub.push_folder(folder.path, args))
    return RunResult(folder.path, read_results(folder.path) if args.process_index == 0 else {})


def train_and_score(
    trainer: MultipleChoiceTrainer, folder: RunFolder, data: RunData, overwrite: bool = False
) -> dict[str, Any]:
    """Train or resume, save the model, and write its answers. Returns the metrics."""
    args, model = trainer.args, trainer.model
    logger.info("Model %s, %s layout, %s.", model.name_or_path, model.settings.layout, _describe(trainer))
    scored = {name: trainer.load_data(part) for name, part in (("eval", data.validation), ("test", data.test)) if part}
    truncated = {name: trainer.survey(questions, _SPLIT_NAMES[name]) for name, questions in scored.items()}
    metrics: dict[str, Any] = {}
    if data.train:
        metrics |= {"train_samples": len(data.train), "train_truncated": len(trainer.survey_training_data())}
    else:
        require_trained(model)
    _on_main_process(args, lambda: folder.begin(overwrite))
    if data.train:
        checkpoint = args.resume_from_checkpoint or _on_main_process(args, folder.last_checkpoint)
        if checkpoint:
            logger.info("Resuming from %s.", checkpoint)
        trained = trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint)).metrics
        if trained["train_steps_per_second"] or trained["train_loss"]:  # else the checkpoint was of the last step
            metrics |= {name: value for name, value in trained.items() if name != "total_flos"}
    trainer.save_model(_internal_call=True)
    for name, questions in scored.items():
        output = trainer.predict(questions, metric_key_prefix=name)
        if isinstance(questions[0], Question) and f"{name}_accuracy" not in output.metrics:
            output.metrics.pop(f"{name}_loss", None)  # no labels
        trainer.log(dict(output.metrics))
        metrics |= output.metrics | {f"{name}_samples": len(questions), f"{name}_truncated": len(truncated[name])}
        if args.should_save and isinstance(questions[0], Question):
            write_predictions(folder.path, name, questions, _answers(questions, output.predictions, truncated[name]))
    trainer.create_model_card(metrics)
    return metrics


def _answers(questions: Sequence[Question], scores: Any, truncated: set[int]) -> Iterator[Answer]:
    for index, (question, row) in enumerate(zip(questions, scores, strict=True)):
        yield Answer.from_scores(question, row, index in truncated)


def _describe(trainer: MultipleChoiceTrainer) -> str:
    args = trainer.args
    batches = "packed" if trainer.data_collator.batcher.packing else "padded"
    precision = "bf16" if args.bf16 else "fp16" if args.fp16 else "fp32"
    return f"{batches} batches, {precision} on {args.device}, learning rate {args.learning_rate:g}"


def _on_main_process(args: Any, action: Callable[[], Any]) -> Any:
    """Run `action` once, and give every process its result or its error."""
    outcome: list[Any] = [None]
    if args.process_index == 0:
        try:
            outcome[0] = action()
        except McqaError as error:
            outcome[0] = error
    if args.world_size > 1:
        broadcast_object_list(outcome)
    if isinstance(outcome[0], McqaError):
        raise outcome[0]
    return outcome[0]
