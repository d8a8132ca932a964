"""Training a prepared trainer, and all that its run leaves: the model, its answers, a verdict, a curve and a card."""

import logging
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from transformers.trainer_utils import PredictionOutput

from hf_mcqa.batching.collator import NO_LABEL
from hf_mcqa.data import Question
from hf_mcqa.runs.answers import Answer, write_predictions
from hf_mcqa.runs.checkpoints import last_written
from hf_mcqa.runs.folder import Workplace
from hf_mcqa.runs.learning_curve import write_learning_curve
from hf_mcqa.runs.verdict import NOT_JUDGED, judge
from hf_mcqa.training.data import RunData
from hf_mcqa.training.evaluation import without_padding
from hf_mcqa.training.health import Collapsed, collapse_message
from hf_mcqa.training.processes import on_main_process
from hf_mcqa.training.trainer import MultipleChoiceTrainer

logger = logging.getLogger(__name__)

_SPLIT_NAMES = {"eval": "Validation data", "test": "Test data"}


def train_and_score(
    trainer: MultipleChoiceTrainer, place: Workplace, data: RunData, judged: bool = True
) -> dict[str, Any]:
    """Train or resume, and write the outputs. Returns the run's metrics, or raises `Collapsed`. A run that is `judged`
    is also scored before it trains."""
    trainer.follow(on_main_process(trainer.args, lambda: last_written(place.checkpoints)) or place.start)
    args, model, intake = trainer.args, trainer.choice_model, trainer.intake
    logger.info("%s", _plan(trainer, data))
    scored = {name: intake.prepare(part) for name, part in (("eval", data.validation), ("test", data.test)) if part}
    truncated = {name: intake.survey(questions, _SPLIT_NAMES[name]) for name, questions in scored.items()}
    if data.test and data.train:
        intake.hold_out(data.test, "test")
    results: dict[str, Any] = {}
    before = collapse = None
    if data.train:
        results |= {"train_samples": len(data.train), "train_truncated": len(trainer.survey_training_data())}
        if judged and data.validation:
            before = trainer.predict(scored["eval"], metric_key_prefix="eval")
            results["eval_loss_before"] = before.metrics["eval_loss"]
        elif judged and model.task.has_choices:
            results |= NOT_JUDGED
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
        if name == "eval" and before and model.task.has_choices:
            seen = int(np.isin(model.task.digests(questions), model.trained_on).sum())
            results |= judge(questions, _hits(before), _hits(output), seen, args.load_best_model_at_end)
        if args.should_save and model.task.has_choices:
            answers = _answers(questions, output.predictions, truncated[name], model.temperature)
            write_predictions(place.outputs, name, questions, answers)
    if args.should_save:
        if data.train:
            start = [{"step": 0, "epoch": 0, **before.metrics}] if before else []
            write_learning_curve(place.outputs, start + _history(trainer), results.get("eval_chance"))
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
    unwanted = ["total_flos"]
    if trainer.state.global_step < trainer.state.max_steps:  # Trainer counts the steps that it never took
        unwanted += ["train_samples_per_second", "train_steps_per_second"]
    return {name: value for name, value in metrics.items() if name not in unwanted}


def _history(trainer: MultipleChoiceTrainer) -> list[dict[str, Any]]:
    """Trainer's logs, less the final scores of a best checkpoint, which would pass for the last step's."""
    logs = trainer.state.log_history
    if not trainer.args.load_best_model_at_end:
        return logs
    return list(takewhile(lambda entry: "train_runtime" not in entry, logs))


def _hits(output: PredictionOutput) -> np.ndarray:
    return without_padding(output.predictions).argmax(-1) == output.label_ids


def _answers(
    questions: Sequence[Question], scores: np.ndarray, truncated: set[int], temperature: float
) -> Iterator[Answer]:
    for index, (question, row) in enumerate(zip(questions, scores, strict=True)):
        yield Answer.from_scores(question, row, index in truncated, temperature=temperature)


def _plan(trainer: MultipleChoiceTrainer, data: RunData) -> str:
    args, model = trainer.args, trainer.choice_model
    layout = model.task.describe(data.train or data.validation or data.test or ())
    if model.untrained and data.train:
        layout += " with a new head"
    batches = "packed" if trainer.data_collator.batcher.packing else "padded"
    precision = "bf16" if args.bf16 else "fp16" if args.fp16 else "fp32"
    return (
        f"Model {model.name_or_path}, {layout}, {batches} batches, {precision} on {args.device}, "
        f"learning rate {args.learning_rate:g}."
    )
