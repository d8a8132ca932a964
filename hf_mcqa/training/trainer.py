"""The one trainer: multiple choice, cloze, PET's members and its classifier, and continued pretraining."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import EvalPrediction, set_seed

from hf_mcqa.data import QuestionSet, Source, load_questions
from hf_mcqa.data.loading import Labels
from hf_mcqa.encoding.batches import Batch
from hf_mcqa.encoding.collators import NO_TARGET, Collator, collator_for
from hf_mcqa.errors import SettingsError, TrainingError
from hf_mcqa.knowledge.evidence import check_layout, open_index, with_evidence
from hf_mcqa.modeling.allocator import reusing_freed_memory
from hf_mcqa.modeling.devices import run_pending
from hf_mcqa.training.arguments import MultipleChoiceArguments, default_learning_rate
from hf_mcqa.training.checkpointing import CheckpointingTrainer
from hf_mcqa.training.dropout import DropoutSeeds
from hf_mcqa.training.embedding_gradient import reusing_embedding_gradient
from hf_mcqa.training.graphs import StepGraphs, why_not_capturable
from hf_mcqa.training.health import HealthCheck
from hf_mcqa.training.interruption import SaveOnSignal
from hf_mcqa.training.losses import cross_entropy, smoothed
from hf_mcqa.training.preparation import adopt_collator, check_classes, freeze_unused, prepare_model
from hf_mcqa.training.sampling import StepCollator, Tickets, TicketSampler
from hf_mcqa.training.vat import VirtualAdversary

logger = logging.getLogger(__name__)


class MultipleChoiceTrainer(CheckpointingTrainer):
    """A `Trainer` for questions with choices.

    `model` may be a name, a folder or a stock transformers model; each data set a path, a `datasets.Dataset`, or a list
    of dicts or of `Question`. `unlabeled_dataset` feeds VAT and the masked-LM term. The rest is as in `Trainer`.
    """

    loss_is_scaled_for_ga = True
    data_collator: Any

    def __init__(
        self,
        model: Any = None,
        args: Any = None,
        data_collator: Collator | None = None,
        train_dataset: Source | None = None,
        eval_dataset: Source | dict[str, Source] | None = None,
        processing_class: Any = None,
        unlabeled_dataset: Source | None = None,
        **kwargs: Any,
    ) -> None:
        self.args = args = MultipleChoiceArguments.extending(args)
        for name in ("model_init", "compute_loss_func"):
            if kwargs.get(name):
                raise SettingsError(f"{name} is not supported. Pass a model's name, or override compute_loss.")
        self._index = open_index(args)
        training = self.load_data(train_dataset, "required")
        self.unlabeled_dataset = self.load_data(unlabeled_dataset, "ignored") or ()
        if self.unlabeled_dataset and not (args.uses_vat or args.mlm_alpha):
            raise SettingsError("Unlabelled questions feed VAT and the masked-LM term. Set --vat_eps or --mlm_alpha.")
        if isinstance(eval_dataset, dict):
            validation: Any = {name: self.load_data(source) for name, source in eval_dataset.items()}
        else:
            validation = self.load_data(eval_dataset)

        set_seed(args.seed)  # a new head's weights
        known = training or (next(iter(validation.values())) if isinstance(validation, dict) else validation) or ()
        model, tokenizer = prepare_model(model, processing_class, args, known)
        if data_collator is not None:
            adopt_collator(model, data_collator)
        if self._index or (training and getattr(training[0], "evidence", None)):
            model.notes |= {"uses_evidence": True, "evidence_count": args.evidence_count}
            check_layout(model.settings.layout)
        if args.learning_rate is None:
            args.learning_rate = default_learning_rate(model.config, model.settings.layout, args.use_peft)
        kwargs.setdefault("compute_metrics", self.default_metrics)
        collator = data_collator or collator_for(tokenizer, model.settings, model.packing)
        super().__init__(model, args, collator, training, validation, tokenizer, **kwargs)

        self.label_names = ["labels"]
        model.is_sharded = self.is_fsdp_enabled
        self.adversary = VirtualAdversary(args, args.seed)
        self.dropout = DropoutSeeds(args.device, args.seed, args.process_index)
        self._runner = model.runner
        self._term_sums: dict[str, Tensor] = {}
        self._terms_logged_at = 0
        self._truncated: set[int] | None = None
        self._graphs: StepGraphs | None = None
        self._signals = SaveOnSignal(self.accelerator.gather)
        self._health = HealthCheck(args.device, self._add_across_processes)
        self.add_callback(self._signals)
        self.add_callback(self._health)
        collator.batcher.fixed_shapes = args.device.type == "xla" or (args.cuda_graphs and args.device.type == "cuda")

    def compute_loss(
        self, model: nn.Module, inputs: Batch, return_outputs: bool = False, num_items_in_batch: Tensor | None = None
    ) -> Any:
        """cross-entropy / labelled questions + vat_alpha × KL / all questions + mlm_alpha × MLM / masked tokens

        `num_items_in_batch` holds those three counts for the whole optimizer step. Evaluation has the first term only.
        """
        args, outputs, terms = self.args, None, {}
        is_step = "counts" in inputs and model.training
        counts = num_items_in_batch if is_step and num_items_in_batch is not None else _counts(inputs)
        labelled, questions, masked = counts.clamp(min=1)

        def score(perturbation: Tensor | None = None) -> Any:
            if is_step:
                self.dropout.rewind()
            return model(**inputs, perturbation=perturbation)

        uses_vat = is_step and args.uses_vat and "choice_mask" in inputs
        size = self._runner.perturbation.size
        origin = self.adversary.origin(inputs, size) if uses_vat else None
        if is_step:
            self.dropout.next_batch(self.state.global_step)
            self.dropout.rewind()
        # One autocast region casts each weight once, however many passes use it.
        with self.accelerator.autocast():
            if "choice_mask" in inputs:
                outputs = score(origin)
                targets = smoothed(inputs["targets"], inputs["choice_mask"], args.label_smoothing_factor)
                terms["ce_loss"] = cross_entropy(outputs.logits, targets, args.temperature).sum() / labelled
            if outputs is not None and uses_vat:
                divergence = self.adversary.loss(lambda d: score(d).logits, outputs.logits, origin, inputs, size)
                terms["vat_loss"] = (divergence * inputs["is_real"]).sum() / questions
            if "mlm" in inputs:
                terms["mlm_loss"] = -model(**inputs["mlm"], masked_lm=True).logits.sum() / masked

        weights = {"ce_loss": 1.0, "vat_loss": args.vat_alpha, "mlm_loss": args.mlm_alpha}
        loss = torch.stack([weights[name] * term for name, term in terms.items()]).sum()
        if is_step:
            self._record(loss, terms, outputs, inputs)
            loss = loss * args.world_size if num_items_in_batch is not None else loss  # DDP averages; we need the sum
        return (loss, outputs) if return_outputs else loss

    def train(self, *args: Any, **kwargs: Any) -> Any:
        self.survey_training_data()
        self._term_sums.clear()
        self._graphs = None
        if self.args.cuda_graphs:
            if reason := why_not_capturable(self, MultipleChoiceTrainer):
                logger.warning("Training without CUDA graphs: %s.", reason)
            else:
                self._graphs = StepGraphs(self, super().training_step)
        if self.args.world_size > 1 and not self.is_fsdp_enabled:
            freeze_unused(self.model, self._prepare_inputs(self._step_collator()([0])))
        try:
            with (
                self._signals.listening(),
                self.adversary.keeping_graphs(),
                reusing_freed_memory(self.args.device),
                reusing_embedding_gradient(self.model.network.get_input_embeddings(), self.args),
            ):
                output = super().train(*args, **kwargs)
        except RuntimeError as error:
            if not isinstance(error, torch.OutOfMemoryError) and "allocate memory" not in str(error):
                raise
            raise TrainingError(
                "Out of memory. Halve --per_device_train_batch_size and double --gradient_accumulation_steps, which "
                "trains the same; or try --activation_checkpointing, --use_peft or a lower --max_seq_length."
            ) from error
        return output

    def training_step(self, model: nn.Module, inputs: Batch, num_items_in_batch: Tensor | None = None) -> Tensor:
        self.model.untrained.clear()
        if self._graphs is None:
            return super().training_step(model, inputs, num_items_in_batch)
        return self._graphs.step(model, inputs, num_items_in_batch)

    def load_data(self, source: Any, labels: Labels = "optional") -> Any:
        if source is None:
            return None
        questions = load_questions(source, self.args, labels=labels)
        if self._index and questions and not questions[0].evidence:
            return QuestionSet(with_evidence(questions, self._index, self.args.evidence_count))
        return questions

    def survey(self, questions: Sequence[Any], name: str) -> set[int]:
        """Meet now any question that cannot be used. Returns the indices of those that are truncated."""
        check_classes(self.model, questions)
        return self.data_collator.survey(questions, name)

    def survey_training_data(self) -> set[int]:
        if not self.train_dataset:
            raise SettingsError("There are no questions to train on.")
        if self._truncated is None:
            self.survey(self.unlabeled_dataset, "Unlabelled data")
            self._truncated = self.survey(self.train_dataset, "Training data")
        return self._truncated

    def get_train_dataloader(self) -> DataLoader:
        args, size = self.args, len(self.train_dataset)
        needs_fillers = args.world_size > 1 and not args.dataloader_drop_last
        sampler = TicketSampler(
            size,
            args.seed if args.data_seed is None else args.data_seed,
            epoch=lambda: int(self.state.epoch or 0),
            shuffle=args.train_sampling_strategy == "random",
            multiple_of=self._train_batch_size * args.world_size if needs_fillers else 1,
        )
        return self.ticket_loader(self._step_collator(), self._train_batch_size, sampler)

    def ticket_loader(
        self, collator: StepCollator, batch_size: int, sampler: TicketSampler | None = None
    ) -> DataLoader:
        usual, self.data_collator = self.data_collator, collator
        try:
            return self._get_dataloader(
                Tickets(len(collator.labelled)), "", batch_size, lambda _: sampler, bool(sampler)
            )
        finally:
            self.data_collator = usual

    def get_eval_dataloader(self, eval_dataset: Any = None) -> DataLoader:
        is_name = isinstance(eval_dataset, str) and isinstance(self.eval_dataset, dict)
        return super().get_eval_dataloader(eval_dataset if is_name else self.load_data(eval_dataset))

    def get_test_dataloader(self, test_dataset: Any) -> DataLoader:
        return super().get_test_dataloader(self.load_data(test_dataset))

    def default_metrics(self, prediction: EvalPrediction) -> dict[str, float]:
        from hf_mcqa.inference.metrics import score_predictions

        # Trainer pads narrower batches with the value that also marks a missing label.
        scores = np.where(prediction.predictions == NO_TARGET, -np.inf, prediction.predictions)
        known = prediction.label_ids != NO_TARGET
        return score_predictions(scores.argmax(-1)[known], prediction.label_ids[known]) if known.any() else {}

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            steps = self.state.global_step - max(self._terms_logged_at, self._initial_global_step)
            for name, total in self._term_sums.items():
                logs[name] = self._add_across_processes(total).item() / max(steps, 1)
                total.zero_()
            self._terms_logged_at = self.state.global_step
            run_pending(self.args.device)
        super().log(logs, start_time)

    def floating_point_ops(self, inputs: Batch) -> int:
        """Not counted: Trainer's estimate walks every parameter in every step, and ignores VAT."""
        return 0

    def _step_collator(self) -> StepCollator:
        return StepCollator(self.data_collator, self.train_dataset, self.unlabeled_dataset, self.args, self.args.seed)

    def _get_num_items_in_batch(self, batch_samples: list[Batch], device: torch.device) -> Tensor | None:
        if not batch_samples or "counts" not in batch_samples[0]:
            return None
        return self._add_across_processes(torch.stack([batch["counts"] for batch in batch_samples]).sum(0).to(device))

    def _add_across_processes(self, values: Tensor) -> Tensor:
        return self.accelerator.reduce(values, "sum") if self.args.world_size > 1 else values

    def _record(self, loss: Tensor, terms: dict[str, Tensor], outputs: Any, inputs: Batch) -> None:
        """Sums stay on the device, and in place, until they are logged."""
        for name, term in terms.items():
            if name not in self._term_sums:
                self._term_sums[name] = torch.zeros_like(term)
            self._term_sums[name] += term.detach()
        self._health.observe(loss, outputs and outputs.logits, inputs)


def _counts(batch: Batch) -> Tensor:
    return batch["counts"] if "counts" in batch else (batch["labels"] != NO_TARGET).sum().expand(3)
