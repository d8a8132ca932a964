"""The one trainer: multiple choice, cloze, PET's members and its classifier, and continued pretraining."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import EvalPrediction, set_seed

from hf_mcqa.data import QuestionSet, Source, load_questions
from hf_mcqa.data.loading import Labels
from hf_mcqa.data.splits import digests, without_held_out
from hf_mcqa.data.store import chunks
from hf_mcqa.encoding.batches import Batch
from hf_mcqa.encoding.collators import NO_TARGET, Collator
from hf_mcqa.errors import Interrupted, McqaError, SettingsError, TrainingError
from hf_mcqa.knowledge.evidence import check_layout, open_index, require_evidence, with_evidence
from hf_mcqa.modeling.cpu_kernels import free_dropout_pools, limit_kernel_caches
from hf_mcqa.modeling.devices import explaining_out_of_memory, run_pending
from hf_mcqa.runs.answers import have_collapsed
from hf_mcqa.runs.model_folder import read_record
from hf_mcqa.training.arguments import MultipleChoiceArguments, default_learning_rate
from hf_mcqa.training.checkpointing import CheckpointingTrainer
from hf_mcqa.training.dropout import DropoutSeeds
from hf_mcqa.training.embedding_gradient import reusing_embedding_gradient
from hf_mcqa.training.graphs import StepGraphs, why_not_capturable
from hf_mcqa.training.health import Collapsed, HealthCheck, collapse_message, diverged, is_smoke_run
from hf_mcqa.training.interruption import Stop, StopOnSignal, outlive_signals
from hf_mcqa.training.losses import cross_entropy, smoothed
from hf_mcqa.training.preparation import check_optimizer, freeze_unused, prepare_collator, prepare_model
from hf_mcqa.training.sampling import StepCollator, Tickets, TicketSampler
from hf_mcqa.training.unsupported import check_evaluation
from hf_mcqa.training.vat import VirtualAdversary

logger = logging.getLogger(__name__)

_JUDGED = 200
_LESS_MEMORY = (
    "Halve --per_device_train_batch_size and double --gradient_accumulation_steps, which trains the same; or try "
    "--activation_checkpointing, --use_peft or a lower --max_seq_length."
)


class MultipleChoiceTrainer(CheckpointingTrainer):
    """A `Trainer` for questions with choices.

    `model` may be a name, a folder or a stock transformers model; each data set a path, a `datasets.Dataset`, or a list
    of dicts or of `Question`. `unlabeled_dataset` feeds VAT and the masked-LM term. The rest is as in `Trainer`.
    """

    loss_is_scaled_for_ga = True
    data_collator: Any
    #: What evaluation gives, unless `compute_metrics` is the user's.
    metric_names = ("loss", "accuracy")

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
        self.args = args = MultipleChoiceArguments.own_copy(args)
        for name in ("model_init", "compute_loss_func"):
            if kwargs.get(name):
                raise SettingsError(f"{name} is not supported. Pass a model's name, or override compute_loss.")
        self._index = open_index(args)
        self._needs_evidence = False
        # Read before any model loads, so that a bad file fails fast; evidence is added once the model is known.
        training = self.read_data(train_dataset, "required")
        unlabeled = self.read_data(unlabeled_dataset, "ignored")
        is_named = isinstance(eval_dataset, dict)
        sources: dict[str, Any] = eval_dataset if is_named else {"": eval_dataset}  # type: ignore[assignment]
        held_out = {name: self.read_data(source) for name, source in sources.items() if source is not None}
        if unlabeled and not (args.uses_vat or args.mlm_alpha):
            raise SettingsError("Unlabelled questions feed VAT and the masked-LM term. Set --vat_eps or --mlm_alpha.")
        names = [f"{name}_{metric}".removeprefix("_") for name in held_out for metric in self.metric_names]
        check_evaluation(args, bool(held_out), None if "compute_metrics" in kwargs else names or self.metric_names)

        if args.device.type == "cpu":
            limit_kernel_caches()
        set_seed(args.seed)  # a new head's weights
        known = training or next(iter(held_out.values()), None) or ()
        optimizer = kwargs.get("optimizers", (None,))[0]
        model, tokenizer, self._loan = prepare_model(
            model, processing_class, args, known, trains=bool(training), has_optimizer=optimizer is not None
        )
        if optimizer is not None:
            check_optimizer(model, optimizer)
        self.model = model
        self._settle_evidence(training)
        training = self.load_data(training)
        held_out = {name: self.load_data(questions) for name, questions in held_out.items()}
        if unlabeled:
            unlabeled = without_held_out(unlabeled, held_out.values(), training or ())
        self.unlabeled_dataset = self.add_evidence(unlabeled) or ()
        if args.learning_rate is None:
            args.learning_rate = default_learning_rate(model.config, model.settings.layout, args.use_peft)
        kwargs.setdefault("compute_metrics", self.default_metrics)
        fixed_shapes = args.device.type == "xla" or (args.cuda_graphs and args.device.type == "cuda")
        collator = prepare_collator(model, tokenizer, data_collator, fixed_shapes)
        with _as_settings_error(""):
            super().__init__(
                model, args, collator, training, held_out if is_named else held_out.get(""), tokenizer, **kwargs
            )

        self.label_names = ["labels"]
        model.is_sharded = self.is_fsdp_enabled
        self.adversary = VirtualAdversary(args, args.seed)
        self.dropout = DropoutSeeds(args.device, args.seed, args.process_index)
        self._runner = model.runner
        self._term_sums: dict[str, Tensor] = {}
        self._terms_logged_at = 0
        self._truncated: set[int] | None = None
        self._graphs: StepGraphs | None = None
        self._signals = StopOnSignal(args, self.accelerator.gather)
        self._health = HealthCheck(args, self._add_across_processes, self.has_collapsed)
        self.add_callback(self._signals)
        self.add_callback(self._health)
        self._training_digests = self.digests(training or ())
        self._inherited_digests = model.trained_on
        for questions in held_out.values():
            self.report_overlap(questions, "validation")
        if held_out and training and read_record(model.config) and not len(model.trained_on):
            logger.warning(
                "%s has no list of the questions that it was trained on. Any that are scored here flatter it.",
                model.name_or_path,
            )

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
            self._record(loss, terms)
            loss = loss * args.world_size if num_items_in_batch is not None else loss  # DDP averages; we need the sum
        return (loss, outputs) if return_outputs else loss

    def train(self, resume_from_checkpoint: str | Path | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        """As in `Trainer`. A signal raises `Interrupted`, and a model that has learned nothing `TrainingError`: both
        once there is a checkpoint."""
        self.survey_training_data()
        checkpoint = self.checked_checkpoint(resume_from_checkpoint)
        self._prepare_to_train()
        with ExitStack() as undo:
            undo.enter_context(self._signals.listening(self.model))
            undo.enter_context(explaining_out_of_memory(TrainingError, _LESS_MEMORY))
            undo.enter_context(self.adversary.keeping_graphs())
            undo.enter_context(reusing_embedding_gradient(self.model.network.get_input_embeddings(), self.args))
            undo.callback(free_dropout_pools)
            output = None
            with suppress(Stop):
                output = super().train(checkpoint, *args, **kwargs)
            self.is_in_train = False
            self.model.zero_grad()
            if self._loan:
                self._loan.hand_back()
            if output is None:
                self._stop_with_checkpoint()
            self._judge_result()
        if self._signals.received:  # it came after the last step
            self._stop_with_checkpoint()
        return output

    def _prepare_to_train(self) -> None:
        self._term_sums.clear()
        self._terms_logged_at = self._resumable_step = 0
        self._graphs = None
        self.dropout = DropoutSeeds(self.args.device, self.args.seed, self.args.process_index)
        self.model.trained_on = np.union1d(self.model.trained_on, self._training_digests)
        if self._loan:
            self._loan.follow_frozen()
        if self.args.cuda_graphs:
            if reason := why_not_capturable(self, MultipleChoiceTrainer):
                logger.warning("Training without CUDA graphs: %s.", reason)
            else:
                self._graphs = StepGraphs(self, super().training_step)
        if self.args.world_size > 1 and not self.is_fsdp_enabled:
            freeze_unused(self.model, self._prepare_inputs(self._step_collator()([0])))

    def _stop_with_checkpoint(self) -> NoReturn:
        step, steps = self.state.global_step, self.state.max_steps
        logger.warning("Saving a checkpoint. Press Ctrl-C again to stop at once.")
        self._health.require_finite_loss(step)
        if not self._holds_best_weights():
            self.save_resumable_checkpoint()
        message = f"Interrupted at step {step} of {steps}. Run the same command to resume."
        raise Interrupted(message, self._signals.received)

    def _holds_best_weights(self) -> bool:
        """Whether the last step's weights may have given way to an earlier checkpoint's."""
        is_over = self.control.should_training_stop and "train_runtime" in (self.state.log_history or [{}])[-1]
        return is_over and self.args.load_best_model_at_end

    def _judge_result(self) -> None:
        if not (self.args.stop_on_collapse and (self._health.stopped_early or self.has_collapsed())):
            return
        if is_smoke_run(self.state):
            logger.warning("After so few steps, the model has learned nothing yet.")
            return
        if not self._holds_best_weights():
            self.save_resumable_checkpoint()
        message = collapse_message(self.state.global_step, self.args)
        raise Collapsed(f"{message} The model is in the trainer, and in a checkpoint in {self.args.output_dir}.")

    def has_collapsed(self) -> bool:
        """Whether the model's answers hardly depend on the question. They are taken without dropout, whose noise would
        hide that, on some of the validation questions or else of the training ones."""
        questions = (
            self.eval_dataset if self.eval_dataset and not isinstance(self.eval_dataset, dict) else self.train_dataset
        )
        sample = [questions[index] for index in range(0, len(questions), math.ceil(len(questions) / _JUDGED))]
        probabilities, labels = [], []
        self.model.eval()
        for chunk in chunks(sample, self.args.eval_batch_size):
            batch = self._prepare_inputs(self.data_collator(chunk))
            with torch.no_grad():
                rows = self.model(**batch).logits.softmax(-1).tolist()
            probabilities += [row[: len(question.choices)] for question, row in zip(chunk, rows, strict=True)]
            labels += [None if label == NO_TARGET else label for label in batch["labels"].tolist()]
        if not all(math.isfinite(sum(row)) for row in probabilities):
            raise diverged("The trained model's scores are not finite", self.args)
        verdict = have_collapsed([question.choices for question in sample], probabilities, labels)
        return bool(self._add_across_processes(torch.tensor(int(verdict), device=self.args.device)))

    def training_step(self, model: nn.Module, inputs: Batch, num_items_in_batch: Tensor | None = None) -> Tensor:
        self.model.untrained.clear()
        if self._graphs is None:
            return super().training_step(model, inputs, num_items_in_batch)
        return self._graphs.step(model, inputs, num_items_in_batch)

    def evaluation_loop(self, *args: Any, **kwargs: Any) -> Any:
        with explaining_out_of_memory(TrainingError, "Lower --per_device_eval_batch_size or --max_seq_length."):
            return super().evaluation_loop(*args, **kwargs)

    def create_optimizer(self, *args: Any, **kwargs: Any) -> Any:
        with _as_settings_error(f"--optim {self.args.optim.value}: "):
            return super().create_optimizer(*args, **kwargs)

    def create_scheduler(self, *args: Any, **kwargs: Any) -> Any:
        with _as_settings_error(f"--lr_scheduler_type {self.args.lr_scheduler_type.value}: "):
            return super().create_scheduler(*args, **kwargs)

    def read_data(self, source: Any, labels: Labels = "optional") -> Any:
        return None if source is None else load_questions(source, self.args, labels=labels)

    def add_evidence(self, questions: Any) -> Any:
        if self._index and questions and not all(question.evidence for question in questions):
            return QuestionSet(with_evidence(questions, self._index, self.model.notes.get("evidence_count")))
        return questions

    def load_data(self, source: Any) -> Any:
        """`source` as the model is to read it."""
        questions = self.add_evidence(self.read_data(source))
        if self._needs_evidence and questions:
            require_evidence(questions, self.model.name_or_path)
        return questions

    def _settle_evidence(self, training: Any) -> None:
        """Note in the model whether it reads evidence: as it did, unless it is about to be trained."""
        notes = self.model.notes
        count = self.args.evidence_count or notes.get("evidence_count")
        has_evidence = bool(self._index or (training and getattr(training[0], "evidence", None)))
        if training:
            if notes.get("uses_evidence") and not has_evidence:
                logger.warning("%s was trained with evidence, and now goes on without.", self.model.name_or_path)
            notes.clear()
        if has_evidence:
            notes |= {"uses_evidence": True, "evidence_count": count}
            check_layout(self.model.settings.layout)
        self._needs_evidence = bool(notes.get("uses_evidence"))

    def digests(self, questions: Sequence[Any]) -> np.ndarray:
        return digests(questions)

    def report_overlap(self, questions: Sequence[Any], name: str) -> None:
        """Say how many of these held-out questions are not held out after all."""
        found = self.digests(questions)
        if count := np.isin(found, self._training_digests).sum():
            logger.warning("%d of %d %s questions are also in the training data.", count, len(found), name)
        if count := np.isin(found, self._inherited_digests).sum():
            model = self.model.name_or_path
            logger.warning("%s was already trained on %d of the %d %s questions.", model, count, len(found), name)

    def survey(self, questions: Sequence[Any], name: str) -> set[int]:
        """Meet now any question that cannot be used. Returns the indices of those that are truncated."""
        return self.data_collator.survey(questions, name)

    def survey_training_data(self) -> set[int]:
        if not self.train_dataset:
            raise SettingsError("There are no questions to train on.")
        step_size = self.args.train_batch_size * self.args.world_size
        if self.args.dataloader_drop_last and len(self.train_dataset) < step_size:
            raise SettingsError(f"--dataloader_drop_last would drop every question: there are fewer than {step_size}.")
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
        return self.loader(Tickets(size), self._step_collator(), self._train_batch_size, sampler)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> DataLoader:
        if isinstance(self.eval_dataset, dict) and isinstance(eval_dataset, str) and eval_dataset in self.eval_dataset:
            eval_dataset = self.eval_dataset[eval_dataset]
        if eval_dataset is None and self.eval_dataset is None:
            raise SettingsError("There are no questions to evaluate on. Pass an eval_dataset.")
        return self.get_test_dataloader(self.eval_dataset if eval_dataset is None else eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> DataLoader:
        return self.loader(self.load_data(test_dataset), self.data_collator, self.args.eval_batch_size)

    def loader(self, items: Any, collate: Any, batch_size: int, sampler: TicketSampler | None = None) -> DataLoader:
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

    def _record(self, loss: Tensor, terms: dict[str, Tensor]) -> None:
        """Sums stay on the device, and in place, until they are logged."""
        for name, term in terms.items():
            if name not in self._term_sums:
                self._term_sums[name] = torch.zeros_like(term)
            self._term_sums[name] += term.detach()
        self._health.observe(loss)


@contextmanager
def _as_settings_error(prefix: str) -> Iterator[None]:
    """Trainer refuses a flag, or misses a package, with errors of these kinds."""
    try:
        yield
    except (ValueError, TypeError, ImportError, KeyError, AssertionError, NotImplementedError) as error:
        if isinstance(error, McqaError):
            raise
        raise SettingsError(prefix + " ".join(str(error).split())) from error


def _counts(batch: Batch) -> Tensor:
    return batch["counts"] if "counts" in batch else (batch["labels"] != NO_TARGET).sum().expand(3)
