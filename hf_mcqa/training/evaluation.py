"""The part of the trainer that loads batches, and evaluates through the one scoring engine."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
import torch
from accelerate.utils import send_to_device
from torch import Tensor, nn
from torch.utils.data import DataLoader, Sampler
from transformers import EvalPrediction

from hf_mcqa.batching.batches import Batch
from hf_mcqa.batching.collator import NO_LABEL, Collator
from hf_mcqa.errors import SettingsError, TrainingError
from hf_mcqa.inference.engine import Engine
from hf_mcqa.modeling.devices import explaining_out_of_memory
from hf_mcqa.modeling.model import ABSENT
from hf_mcqa.modeling.speedups import LASTING_GRADIENTS, speed_up
from hf_mcqa.modeling.task import sample_of
from hf_mcqa.runs.calibration import fit_temperature
from hf_mcqa.training.checkpointing import CheckpointingTrainer
from hf_mcqa.training.intake import Intake
from hf_mcqa.training.interruption import outlive_signals
from hf_mcqa.training.losses import cross_entropy, targets_of

_CALIBRATION_QUESTIONS, _FEWEST_TO_CALIBRATE = 600, 10


class EvaluatingTrainer(CheckpointingTrainer):
    engine: Engine
    intake: Intake

    def get_eval_dataloader(self, eval_dataset: Any = None) -> DataLoader:
        if isinstance(self.eval_dataset, dict) and isinstance(eval_dataset, str) and eval_dataset in self.eval_dataset:
            eval_dataset = self.eval_dataset[eval_dataset]
        if eval_dataset is None and self.eval_dataset is None:
            raise SettingsError("There are no questions to evaluate on. Pass an eval_dataset.")
        return self.get_test_dataloader(self.eval_dataset if eval_dataset is None else eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> DataLoader:
        collate = partial(_with_questions, self.data_collator)
        return self.loader(self.intake.prepare(test_dataset), collate, self.args.eval_batch_size)

    def loader(self, items: Any, collate: Callable, batch_size: int, sampler: Sampler | None = None) -> DataLoader:
        """A loader for training if it has a `sampler`. Any other gives every item, in order."""
        args, trains = self.args, sampler is not None
        loader = DataLoader(
            items,
            batch_size,
            sampler=sampler,
            collate_fn=collate,
            drop_last=trains and args.dataloader_drop_last,
            num_workers=args.dataloader_num_workers,
            worker_init_fn=outlive_signals,
            persistent_workers=trains and args.dataloader_persistent_workers,
            prefetch_factor=args.dataloader_prefetch_factor,
            multiprocessing_context=args.dataloader_multiprocessing_context,
            pin_memory=args.dataloader_pin_memory,
        )
        return self.accelerator.prepare(loader)

    def evaluation_loop(self, *args: Any, **kwargs: Any) -> Any:
        advice = "Lower --per_device_eval_batch_size or --max_seq_length."
        with speed_up(self.choice_model, without=[LASTING_GRADIENTS]), explaining_out_of_memory(TrainingError, advice):
            return super().evaluation_loop(*args, **kwargs)

    def prediction_step(
        self, model: nn.Module, inputs: Batch, prediction_loss_only: bool, ignore_keys: list[str] | None = None
    ) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        """The loss, the scores and the labels of one batch."""
        scores, batch = self.score_batch(inputs)
        loss = self.evaluation_loss(model, scores, batch) if self.choice_model.task.has_choices else None
        if prediction_loss_only and loss is not None:
            return loss, None, None
        return loss, scores, batch["labels"]

    def score_batch(self, inputs: Batch) -> tuple[Tensor, Batch]:
        """The scores of an evaluation batch, [questions, choices], and the collator's own part of it."""
        batch = send_to_device({name: entry for name, entry in inputs.items() if name != "questions"}, self.args.device)
        if type(self.data_collator).__call__ is not Collator.__call__:  # what a subclass made is run as it is
            return self.engine.run(batch), batch
        scores = np.full(batch["choice_mask"].shape, ABSENT, dtype=np.float32)
        outcomes = self.engine.answer(self.data_collator.encode(inputs["questions"]))
        for row, (found, _) in zip(scores, outcomes, strict=True):
            row[: len(found)] = found
        return torch.from_numpy(scores).to(self.args.device), batch

    def evaluation_loss(self, model: nn.Module, scores: Tensor, batch: Batch) -> Tensor:
        """The mean cross-entropy of the labelled questions."""
        losses = cross_entropy(scores, targets_of(batch, self.args.label_smoothing_factor), self.args.temperature)
        return losses.sum() / (batch["labels"] != NO_LABEL).sum().clamp(min=1)

    def default_metrics(self, prediction: EvalPrediction) -> dict[str, float]:
        return self.choice_model.task.metrics(without_padding(prediction.predictions), prediction.label_ids)

    def sample_answers(self, questions: Sequence[Any]) -> tuple[list[list[float]], list[int | None]]:
        """Each question's probabilities and its label, with no word to the callbacks. Every process answers all."""
        probabilities, labels = [], []
        self.model.eval()
        for chunk in batched(questions, self.args.eval_batch_size):
            scores, batch = self.score_batch(_with_questions(self.data_collator, chunk))
            rows = zip(scores.softmax(-1).tolist(), batch["choice_mask"].sum(-1).tolist(), strict=True)
            probabilities += [row[:choices] for row, choices in rows]
            labels += [None if label == NO_LABEL else label for label in batch["labels"].tolist()]
        return probabilities, labels

    def calibrate(self) -> None:
        """Fit the model's temperature on validation questions that it has not been trained on."""
        model = self.choice_model
        if not (model.task.has_choices and self.eval_dataset) or isinstance(self.eval_dataset, dict):
            return
        sample = sample_of(self.eval_dataset, _CALIBRATION_QUESTIONS)
        is_seen = np.isin(model.task.digests(sample), model.trained_on)
        answers = self.sample_answers([question for question, seen in zip(sample, is_seen, strict=True) if not seen])
        known = [
            (np.log(np.clip(row, 1e-30, 1)), label) for row, label in zip(*answers, strict=True) if label is not None
        ]
        if len(known) >= _FEWEST_TO_CALIBRATE:
            model.calibrate(fit_temperature(*zip(*known, strict=True)))

    def _sum_across_processes(self, values: Tensor) -> Tensor:
        return self.accelerator.reduce(values, "sum") if self.args.world_size > 1 else values

    def _most_across_processes(self, number: int) -> int:
        if self.args.world_size == 1:
            return number
        return int(self.accelerator.gather(torch.tensor([int(number)], device=self.args.device)).max())


def without_padding(scores: np.ndarray) -> np.ndarray:
    """Trainer pads narrower batches with the value that also marks a missing label. Here, no such choice can win."""
    return np.where(scores == NO_LABEL, -np.inf, scores)


def _with_questions(collator: Collator, questions: Sequence[Any]) -> Batch:
    """A batch that also holds its questions, which the engine may split or pass over twice."""
    return collator(questions) | {"questions": questions}
