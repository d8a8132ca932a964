"""`TrainingArguments` with our flags, and defaults that train well untuned."""

import copy
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import torch
from transformers import TrainingArguments
from transformers.trainer_utils import IntervalStrategy, SaveStrategy
from transformers.training_args import OptimizerNames
from transformers.utils import is_torch_xla_available

from hf_mcqa.errors import SettingsError
from hf_mcqa.flags import FlagParser
from hf_mcqa.modeling.devices import find_device, find_dtype, has_native_bf16
from hf_mcqa.options import check_options, option, switch, thawed
from hf_mcqa.runs.identity import Identity, settings_identity
from hf_mcqa.training.options import TrainOptions
from hf_mcqa.training.unsupported import check_given, check_resolved

logger = logging.getLogger(__name__)

_LOGGING_STEPS = 50
_OurFlags: Any = thawed(TrainOptions)


@dataclass
class MultipleChoiceArguments(_OurFlags, TrainingArguments):
    """Every field of `TrainingArguments` and of `TrainOptions`. Those below have other defaults here."""

    learning_rate: float | None = option(None, "Default: by the model's size and the layout.", minimum=0)
    per_device_train_batch_size: int = option(16, "Questions in a batch, on each device.", minimum=1)
    per_device_eval_batch_size: int = option(16, "Questions in an evaluation batch, on each device.", minimum=1)
    gradient_accumulation_steps: int = option(1, "Batches in an optimizer step.", minimum=1)
    warmup_steps: float = option(0.1, "Steps of warm-up, or below 1 their share of the run.", minimum=0)
    weight_decay: float = option(0.01, "AdamW's weight decay.", minimum=0)
    bf16: bool | None = option(None, "Default: on where the hardware has it natively.")
    fp16: bool | None = switch("Default: on where a GPU has it but no bf16, for a model that is safe in it.")
    logging_steps: float | None = option(
        None, "Steps between logs, or below 1 their share of the run. Default: 50, or fewer in a short run.", minimum=0
    )
    save_total_limit: int | None = option(1, "Checkpoints to keep. With 1, a finished run keeps none.")
    train_sampling_strategy: str = option("random", "random, or sequential.")
    resume_from_checkpoint: str | None = field(default=None, metadata={"nargs": "?", "const": True})
    hub_private_repo: bool | None = option(True, "Whether a new Hub repository is private.")

    def __post_init__(self) -> None:
        TrainOptions.pick(self)  # which checks our flags
        check_options(self)
        check_given(self)
        self.output_dir_was_given = self.output_dir is not None
        self.logging_steps_was_given = self.logging_steps is not None
        if self.logging_steps is None:
            self.logging_steps = _LOGGING_STEPS
        files = self.options.train_files
        self.train_file: str | list[str] | None = files[0] if len(files) == 1 else files or None
        self._choose_precision()
        # Columns are read by our collators; a NaN loss must be seen; DDP would trip over VAT's several passes.
        self.remove_unused_columns = self.logging_nan_inf_filter = self.ddp_find_unused_parameters = False
        if torch.__version__ < "2.13":  # it would rewrite buffers in place between two passes
            self.ddp_broadcast_buffers = False
        if self.train_sampling_strategy not in ("random", "sequential"):
            logger.info("Packing leaves no padding to save, so batches are drawn at random.")
            self.train_sampling_strategy = "random"
        if self.greater_is_better is None and str(self.metric_for_best_model).endswith("perplexity"):
            self.greater_is_better: bool | None = False
        self.accelerator_config: Any = copy.deepcopy(self.accelerator_config)
        try:
            TrainingArguments.__post_init__(self)
        except (ValueError, TypeError, ImportError, OSError) as error:
            raise SettingsError(str(error)) from None
        check_resolved(self)
        if self.device.type == "xla" and self.optim == OptimizerNames.ADAMW_TORCH_FUSED:  # Trainer's default
            self.optim: OptimizerNames = OptimizerNames.ADAMW_TORCH
        if self.cuda_graphs:  # a blocking copy of the next batch would wait for the replay
            self.accelerator_config.non_blocking = True
        if super().n_gpu > 1:
            logger.warning("Using one GPU. For all of them, start with `accelerate launch`.")

    def _choose_precision(self) -> None:
        device = find_device("cpu" if self.use_cpu else None)
        on_xla = not self.use_cpu and is_torch_xla_available()
        self.use_cpu: bool = device.type == "cpu" and not on_xla
        self.chose_fp16 = False
        self.precision_was_given = self.bf16 is not None or self.fp16 is not None
        self.fp16 = self.fp16 or (os.environ.get("ACCELERATE_MIXED_PRECISION") == "fp16" and not self.bf16)
        if self.fp16 and self.use_cpu:
            raise SettingsError("--fp16 does nothing on a CPU. Drop it; bf16 is used where the CPU has it.")
        if self.bf16 is None:
            self.bf16 = not self.fp16 and (on_xla or has_native_bf16(device))

    def settle_precision(self, is_safe_in_fp16: bool) -> None:
        """Finish the default, once the model is known."""
        is_open = not (self.precision_was_given or self.bf16 or self.fp16)
        if is_open and find_dtype(None, self.device, is_safe_in_fp16) == torch.float16:
            logger.info("Using fp16, since this GPU has no bf16. --fp16 false turns it off.")
            self.fp16, self.mixed_precision, self.chose_fp16 = True, "fp16", True

    @property
    def n_gpu(self) -> int:
        """One at most: with more, Trainer's DataParallel would split a batch between its rows."""
        return min(super().n_gpu, 1)

    @property
    def dtype(self) -> str:
        """The precision of the passes."""
        return "bfloat16" if self.bf16 else "float16" if self.fp16 else "float32"

    @property
    def options(self) -> TrainOptions:
        """Our own flags as they are now, frozen."""
        return TrainOptions.pick(self)

    def identity(self) -> Identity:
        """The settings that a run's result depends on."""
        resolved = {"vat_xi": self.options.probe_length, "teacher": self.options.teachers}
        return settings_identity(self.to_dict() | resolved, self.world_size)

    def changed(self, **changes: Any) -> Self:
        """A copy with some flags changed, checked like a new one."""
        changes.setdefault("output_dir", self.output_dir if self.output_dir_was_given else None)
        changes.setdefault("logging_steps", self.logging_steps if self.logging_steps_was_given else None)
        if not (self.precision_was_given or self.bf16 or self.fp16):
            changes = {"bf16": None, "fp16": None} | changes
        return replace(self, **changes)

    def with_output_dir(self, folder: Path) -> Self:
        """A copy that writes to `folder`. Unlike `changed`, it leaves the devices and processes as they are set up."""
        duplicate = copy.copy(self)
        duplicate.output_dir, duplicate.output_dir_was_given = str(folder), True
        return duplicate

    def evaluate_for_early_stopping(self) -> None:
        """Set what --early_stopping_patience needs, and the user has left unset."""
        if self.eval_strategy == "no":
            self.eval_strategy: IntervalStrategy = IntervalStrategy.EPOCH
        if self.metric_for_best_model is None:
            self.metric_for_best_model: str = "accuracy"
            self.greater_is_better = True
        if not self.load_best_model_at_end:
            self.load_best_model_at_end: bool = True
            self.save_strategy = SaveStrategy.BEST

    @classmethod
    def own_copy(cls, args: TrainingArguments | None) -> Self:
        """A copy of `args` for a trainer to write to. Plain `TrainingArguments` get our flags at their defaults."""
        if isinstance(args, cls):
            return copy.copy(args)
        given = {} if args is None else {spec.name: getattr(args, spec.name) for spec in fields(args) if spec.init}
        return cls(**given)

    @classmethod
    def from_words(cls, words: Sequence[str], **flags: Any) -> Self:
        """The arguments that a command line gives, beside those in `flags`."""
        parser = FlagParser()
        parser.add_options(cls)
        return cls(**flags | vars(parser.parse_flags(words)))
