"""The one trainer: multiple choice, cloze, PET's members and its classifier, and continued pretraining."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

import torch
from accelerate.utils import send_to_device
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from transformers import PreTrainedTokenizerBase, TrainingArguments, set_seed
from transformers.trainer_utils import TrainOutput

from hf_mcqa.batching.batches import Batch
from hf_mcqa.batching.collator import NO_LABEL, Collator
from hf_mcqa.data import Source
from hf_mcqa.data.splits import without_held_out
from hf_mcqa.errors import Interrupted, McqaError, SettingsError, TrainingError
from hf_mcqa.modeling.devices import explaining_out_of_memory, find_dtype, needs_few_shapes, run_pending
from hf_mcqa.modeling.model import ChoiceModel
from hf_mcqa.modeling.speedups import LASTING_GRADIENTS, speed_up
from hf_mcqa.modeling.task import Task, sample_of
from hf_mcqa.runs.answers import have_collapsed
from hf_mcqa.runs.checkpoints import last_written
from hf_mcqa.runs.model_folder import RECIPE
from hf_mcqa.training.arguments import MultipleChoiceArguments
from hf_mcqa.training.following import FollowingTrainer, default_rate
from hf_mcqa.training.graphs import StepGraphs, why_not_capturable
from hf_mcqa.training.health import Collapsed, HealthCheck, collapse_message, diverged, is_smoke_run
from hf_mcqa.training.intake import Intake
from hf_mcqa.training.interruption import Stop, StopOnSignal
from hf_mcqa.training.losses import cross_entropy, targets_of
from hf_mcqa.training.pacing import EarlyStopping, FrequentLogs
from hf_mcqa.training.preparation import GivenModel, freeze_unused, prepare_collator, prepare_model
from hf_mcqa.training.sampling import DropoutSeeds, StepCollator, Tickets, TicketSampler
from hf_mcqa.training.teaching import taught_by
from hf_mcqa.training.unsupported import check_evaluation, uses_fsdp

logger = logging.getLogger(__name__)

_LESS_MEMORY = (
    "Halve --per_device_train_batch_size and double --gradient_accumulation_steps, which trains the same; or try "
    "--activation_checkpointing, --use_peft or a lower --max_seq_length."
)


class MultipleChoiceTrainer(FollowingTrainer):
    """A `Trainer` for questions with choices.

    `model` may be a name, a folder or a stock transformers model; each data set a path, a `datasets.Dataset`, a
    DataFrame, or a list of dicts or of `Question`. `unlabeled_dataset` feeds VAT, the masked-LM term or a teacher.
    The rest is as in `Trainer`.
    """

    loss_is_scaled_for_ga = True

    def __init__(
        self,
        model: GivenModel = None,
        args: TrainingArguments | None = None,
        data_collator: Collator | None = None,
        train_dataset: Source | None = None,
        eval_dataset: Source | dict[str, Source] | None = None,
        processing_class: PreTrainedTokenizerBase | None = None,
        unlabeled_dataset: Source | None = None,
        **kwargs: Any,
    ) -> None:
        args = MultipleChoiceArguments.own_copy(args)
        self.options = options = args.options
        if options.early_stopping_patience:
            args.evaluate_for_early_stopping()
        for name in ("model_init", "compute_loss_func"):
            if kwargs.get(name):
                raise SettingsError(f"{name} is not supported. Pass a model's name, or override compute_loss.")

        # The data comes first: a bad file fails before any model loads, and the default task depends on it.
        kind = type(model.task) if isinstance(model, ChoiceModel) else Task
        training = None if train_dataset is None else kind.read(train_dataset, options, "required")
        unlabeled: Any = () if unlabeled_dataset is None else kind.read(unlabeled_dataset, options, "ignored")
        sources: Mapping[str, Any] = eval_dataset if isinstance(eval_dataset, dict) else {"": eval_dataset}
        others = options.for_other_files()
        held_out = {name: kind.read(data, others, "optional") for name, data in sources.items() if data is not None}
        if unlabeled and not (options.uses_vat or options.mlm_alpha or options.teacher):
            raise SettingsError("Unlabelled questions are learned from through --teacher, --vat_eps or --mlm_alpha.")
        if unlabeled:
            unlabeled = without_held_out(unlabeled, held_out.values(), training)
        known = training or unlabeled or next(iter(held_out.values()), ())
        if options.teacher and (training or unlabeled):  # before the student loads, so that only one is in memory
            device = "cpu" if args.device.type == "xla" else str(args.device)
            training, unlabeled = taught_by(options, training or (), unlabeled, device), ()

        set_seed(args.seed)  # a new head's weights
        optimizer, _ = kwargs.get("optimizers", (None, None))
        if options.use_peft is None and uses_fsdp(args):
            self.options = options = options.with_flags(use_peft=False)
        dtype = find_dtype(args.dtype, args.device)
        prepare = partial(
            prepare_model,
            model,
            processing_class,
            questions=known,
            trains=bool(training),
            optimizer=optimizer,
            dtype=dtype,
        )
        ours, tokenizer, self._loan = prepare(options, collator=data_collator)
        chose_layout = not (options.layout or data_collator or isinstance(model, nn.Module))
        self._prepare_again = prepare if chose_layout else None
        check_evaluation(args, list(held_out), None if "compute_metrics" in kwargs else ours.task.metric_names)
        args.settle_precision(ours.is_safe_in_fp16)
        fixed_shapes = needs_few_shapes(args.device) or args.torch_compile
        collator = prepare_collator(ours, tokenizer, data_collator, fixed_shapes)
        self.intake = Intake(ours, collator, options, training)
        self.unlabeled_dataset = self.intake.with_evidence(unlabeled)
        for name, questions in held_out.items():
            self.intake.hold_out(questions, "validation")
            held_out[name] = self.intake.prepare(questions)
        validation = held_out if isinstance(eval_dataset, dict) else held_out.get("")
        self._chose_rate = args.learning_rate is None
        if self._chose_rate:
            args.learning_rate = default_rate(ours)
        kwargs.setdefault("compute_metrics", self.default_metrics)
        with _as_settings_error(""):
            super().__init__(ours, args, collator, self.intake.training, validation, tokenizer, **kwargs)

        self._install(ours, collator)
        self.dropout = DropoutSeeds(args.device, args.seed, args.process_index)
        self.signals = StopOnSignal(args, self.accelerator.gather)
        self.health = HealthCheck(args, self._sum_across_processes, self.has_collapsed)
        for callback in (FrequentLogs(), EarlyStopping(), self.signals, self.health):
            self.add_callback(callback)
        self._graphs: StepGraphs | None = None

    def compute_loss(
        self, model: nn.Module, inputs: Batch, return_outputs: bool = False, num_items_in_batch: Tensor | None = None
    ) -> Any:
        """cross-entropy / labelled questions + vat_alpha × KL / all questions + mlm_alpha × MLM / masked tokens

        `num_items_in_batch` holds those three counts for the whole optimizer step. Evaluation has the first term only.
        """
        options, outputs, terms = self.options, None, {}
        is_step = "counts" in inputs and model.training
        step_counts = num_items_in_batch if is_step else None
        labelled, questions, masked = (_counts(inputs) if step_counts is None else step_counts).clamp(min=1)

        def score(perturbation: Tensor | None) -> Any:
            if is_step:
                self.dropout.rewind()
            return model(**inputs, perturbation=perturbation)

        uses_vat = is_step and options.uses_vat and "choice_mask" in inputs
        origin = self.adversary.origin(inputs) if uses_vat else None
        if is_step:
            self.dropout.next_batch(self.state.global_step)
            self.dropout.rewind()
        # One autocast region casts each weight once, however many passes use it.
        with self.accelerator.autocast():
            if "choice_mask" in inputs:
                outputs = score(origin)
                targets = targets_of(inputs, self.args.label_smoothing_factor)
                terms["ce_loss"] = cross_entropy(outputs.logits, targets, options.temperature).sum() / labelled
            if outputs is not None and uses_vat:
                divergence = self.adversary.loss(lambda d: score(d).logits, outputs.logits, origin, inputs)
                terms["vat_loss"] = (divergence * inputs["is_real"]).sum() / questions
            if "mlm" in inputs:
                terms["mlm_loss"] = -model(**inputs["mlm"], masked_lm=True).logits.sum() / masked

        weights = {"ce_loss": 1.0, "vat_loss": options.vat_alpha, "mlm_loss": options.mlm_alpha}
        loss = torch.stack([weights[name] * term for name, term in terms.items()]).sum()
        if is_step:
            self.health.observe(loss, terms)
        if step_counts is not None:
            loss = loss * self.args.world_size  # DDP averages, and we need the sum
        return (loss, outputs) if return_outputs else loss

    @property
    def has_own_loss(self) -> bool:
        """Whether a subclass has overridden `compute_loss`."""
        return type(self).compute_loss is not MultipleChoiceTrainer.compute_loss

    def evaluation_loss(self, model: nn.Module, scores: Tensor, batch: Batch) -> Tensor:
        if not self.has_own_loss:
            return super().evaluation_loss(model, scores, batch)
        with torch.no_grad():
            loss, _ = self.compute_loss(model, batch, return_outputs=True, num_items_in_batch=None)
        return loss.mean()

    def train(self, resume_from_checkpoint: str | Path | bool | None = None, *args: Any, **kwargs: Any) -> TrainOutput:
        """As in `Trainer`. A signal raises `Interrupted`, and a model that has learned nothing `TrainingError`: both
        once there is a checkpoint."""
        if resume_from_checkpoint is True:
            self.follow(last_written(Path(self.args.output_dir)))
        elif resume_from_checkpoint:
            self.follow(Path(resume_from_checkpoint).expanduser())
        self.survey_training_data()
        is_plain = self.args.world_size == 1 and not self.args.torch_compile  # else gradients must be dense
        with (
            self.checkpointing(resume_from_checkpoint) as checkpoint,
            self.signals.listening(self.model),
            explaining_out_of_memory(TrainingError, _LESS_MEMORY),
            self.adversary.keeping_graphs(),
            speed_up(self.choice_model, without=[] if is_plain else [LASTING_GRADIENTS]),
        ):
            self._prepare_to_train(checkpoint)
            output = None
            with suppress(Stop), self._replaying_steps():
                output = super().train(checkpoint, *args, **kwargs)
            self.is_in_train = False
            self.model.zero_grad()
            if self._loan:
                self._loan.hand_back()
            self.signals.received = self._most_across_processes(self.signals.received)
            if output is None or self.signals.received:  # even after the last step
                self._stop_with_checkpoint()
            self._judge_result()
            self.calibrate()
        if self.signals.received:
            raise Interrupted("Interrupted. Run the same command to finish.", self.signals.received)
        return output

    def survey_training_data(self) -> set[int]:
        """Check the training questions, once. Returns the indices of those that are truncated."""
        if not self.train_dataset:
            raise SettingsError("There are no questions to train on.")
        step_size = self.args.train_batch_size * self.args.world_size
        if self.args.dataloader_drop_last and len(self.train_dataset) < step_size:
            raise SettingsError(f"--dataloader_drop_last would drop every question: there are fewer than {step_size}.")
        if self._truncated is None:
            self.intake.survey(self.unlabeled_dataset, "Unlabelled data")
            self._truncated = self.intake.survey(self.train_dataset, "Training data")
        return self._truncated

    def _prepare_to_train(self, checkpoint: str | None) -> None:
        args, model = self.args, self.choice_model
        self.data_collator.task = model.task = model.task.for_training()
        self.intake.note_training(checkpoint)
        model.notes.pop("calibration", None)
        if not self._follows_first_recipe:
            model.notes["recipe"] = RECIPE
        self.dropout = DropoutSeeds(args.device, args.seed, args.process_index)
        if self._loan:
            self._loan.follow_frozen()
        if args.world_size > 1 and not self.is_fsdp_enabled:
            if not any(isinstance(module, DistributedDataParallel) for module in self.model_wrapped.modules()):
                # After an evaluation accelerate takes the model for prepared, and each process would train alone.
                self.model_wrapped = self.model
                self.model._is_accelerate_prepared = False
            freeze_unused(model, send_to_device(self._step_collator()([0]), args.device))

    def _replaying_steps(self) -> AbstractContextManager:
        """The context in which steps are CUDA graphs, if they can be."""
        self._graphs = None
        if not self.options.cuda_graphs:
            return nullcontext()
        if reason := why_not_capturable(self):
            logger.warning("Training without CUDA graphs: %s.", reason)
            return nullcontext()
        self._graphs = StepGraphs(self, super().training_step)
        return closing(self._graphs)

    def _stop_with_checkpoint(self) -> NoReturn:
        step, steps = self.state.global_step, self.state.max_steps
        logger.warning("Saving a checkpoint. Press Ctrl-C again to stop at once.")
        self.health.require_finite_loss(step)
        self.save_resumable_checkpoint()
        raise Interrupted(
            f"Interrupted at step {step} of {steps}. Run the same command to resume.", self.signals.received
        )

    def _judge_result(self) -> None:
        if not (self.options.stop_on_collapse and (self.health.stopped_early or self.has_collapsed())):
            return
        if is_smoke_run(self.state):
            logger.warning("After so few steps, the model has learned nothing yet.")
            return
        self.save_resumable_checkpoint()
        message = collapse_message(self.state.global_step, self.args)
        raise Collapsed(f"{message} The model is in the trainer, and in a checkpoint in {self.args.output_dir}.")

    def has_collapsed(self) -> bool:
        """Whether the model's answers hardly depend on the question. They are taken without dropout, whose noise would
        hide that, on some of the validation questions or else of the training ones."""
        if not self.choice_model.task.has_choices:
            return False
        has_one_validation_set = self.eval_dataset and not isinstance(self.eval_dataset, dict)
        questions = self.eval_dataset if has_one_validation_set else self.train_dataset
        sample = sample_of(questions)
        probabilities, labels = self.sample_answers(sample)
        if not all(math.isfinite(sum(row)) for row in probabilities):
            raise diverged("The trained model's scores are not finite", self.args)
        verdict = have_collapsed([question.choices for question in sample], probabilities, labels)
        return bool(self._most_across_processes(verdict))

    def get_train_dataloader(self) -> DataLoader:
        args, size = self.args, len(self.train_dataset)
        # Not from `args`: auto_find_batch_size may have lowered it.
        over_all_processes = self.get_total_train_batch_size(args) // args.gradient_accumulation_steps
        needs_fillers = args.world_size > 1 and not args.dataloader_drop_last
        sampler = TicketSampler(
            size,
            args.seed if args.data_seed is None else args.data_seed,
            epoch=lambda: int(self.state.epoch or 0),
            shuffle=args.train_sampling_strategy == "random",
            multiple_of=over_all_processes if needs_fillers else 1,
        )
        return self.loader(Tickets(size), self._step_collator(), over_all_processes // args.world_size, sampler)

    def get_batch_samples(self, batches: Iterator[Batch], count: int, device: torch.device) -> tuple[list[Batch], Any]:
        """A step's batches, and their `counts` over all processes."""
        if self.state.global_step >= self.state.max_steps:  # resumed from its last step, Trainer would take one more
            self.control.should_training_stop = True
            return [], None
        samples = list(islice(batches, count))
        counts = torch.stack([batch["counts"] for batch in samples]).sum(0)
        return samples, self._sum_across_processes(counts.to(device))

    def training_step(self, model: nn.Module, inputs: Batch, num_items_in_batch: Tensor | None = None) -> Tensor:
        self.choice_model.untrained.clear()
        if self._graphs is None:
            return super().training_step(model, inputs, num_items_in_batch)
        return self._graphs.step(model, inputs, num_items_in_batch)

    def create_optimizer(self, *args: Any, **kwargs: Any) -> torch.optim.Optimizer:
        with _as_settings_error(f"--optim {self.args.optim.value}: "):
            return super().create_optimizer(*args, **kwargs)

    def create_scheduler(self, *args: Any, **kwargs: Any) -> torch.optim.lr_scheduler.LRScheduler:
        with _as_settings_error(f"--lr_scheduler_type {self.args.lr_scheduler_type.value}: "):
            return super().create_scheduler(*args, **kwargs)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            logs.update(self.health.mean_terms(self.state.global_step))
            run_pending(self.args.device)
        super().log(logs, start_time)

    def floating_point_ops(self, inputs: Batch) -> int:
        """Not counted: Trainer's estimate walks every parameter in every step, and ignores VAT."""
        return 0

    def _step_collator(self) -> StepCollator:
        data = self.train_dataset, self.unlabeled_dataset
        return StepCollator(self.data_collator, *data, self.options, self.args.seed, self.choice_model.task.has_choices)


@contextmanager
def _as_settings_error(prefix: str) -> Iterator[None]:
    """Turn into our error the ways in which Trainer refuses a flag, or misses a package."""
    try:
        yield
    except McqaError:
        raise
    except (ValueError, TypeError, ImportError, KeyError, AssertionError, NotImplementedError) as error:
        raise SettingsError(prefix + " ".join(str(error).split())) from error


def _counts(batch: Batch) -> Tensor:
    return batch["counts"] if "counts" in batch else (batch["labels"] != NO_LABEL).sum().expand(3)
