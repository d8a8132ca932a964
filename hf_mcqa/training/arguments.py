"""`TrainingArguments` with our flags, and defaults that train well untuned."""

import copy
import logging
import os
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import torch
from transformers import TrainingArguments
from transformers.training_args import OptimizerNames
from transformers.utils import is_torch_xla_available

from hf_mcqa.errors import SettingsError
from hf_mcqa.modeling.devices import find_device, has_native_bf16
from hf_mcqa.options import check_options, option
from hf_mcqa.training.options import TrainOptions
from hf_mcqa.training.unsupported import check_given, check_resolved

logger = logging.getLogger(__name__)


@dataclass
class MultipleChoiceArguments(TrainOptions, TrainingArguments):
    """Every field of `TrainingArguments` and of `TrainOptions`. Those below have other defaults here."""

    learning_rate: float | None = option(None, "Default: by the model's size and the layout.", minimum=0)
    per_device_train_batch_size: int = option(16, "Questions in a batch, on each device.", minimum=1)
    per_device_eval_batch_size: int = option(16, "Questions in an evaluation batch, on each device.", minimum=1)
    gradient_accumulation_steps: int = option(1, "Batches in an optimizer step.", minimum=1)
    warmup_steps: float = option(0.1, "Steps of warm-up, or below 1 their share of the run.", minimum=0)
    weight_decay: float = option(0.01, "AdamW's weight decay.", minimum=0)
    bf16: bool | None = option(None, "Default: on where the hardware has it natively.")
    logging_steps: float = option(50, "Steps between logs, or below 1 their share of the run.", minimum=0)
    save_total_limit: int | None = option(1, "Checkpoints to keep. With 1, a finished run keeps none.")
    train_sampling_strategy: str = option("random", "random, or sequential.")
    hub_private_repo: bool | None = option(True, "Whether a new Hub repository is private.")

    def __post_init__(self) -> None:
        check_options(self, MultipleChoiceArguments)
        TrainOptions.__post_init__(self)
        if self.max_steps == 0 or (self.max_steps < 0 and not self.num_train_epochs > 0):
            raise SettingsError("--max_steps or --num_train_epochs must be above 0.")
        if not 0 <= self.seed < 2**32 or (self.data_seed or 0) < 0:
            raise SettingsError("A seed must be a whole number from 0 to 2**32 - 1.")
        self.output_dir_was_given = self.output_dir is not None
        check_given(self)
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
        if self.n_gpu > 1:  # DataParallel would split a batch between its rows
            logger.warning("Using one GPU. For all of them, start with `accelerate launch`.")
            self._n_gpu = 1

    def _choose_precision(self) -> None:
        device = find_device("cpu" if self.use_cpu else None)
        on_xla = not self.use_cpu and is_torch_xla_available()
        self.use_cpu: bool = device.type == "cpu" and not on_xla
        self.fp16: bool = self.fp16 or (os.environ.get("ACCELERATE_MIXED_PRECISION") == "fp16" and not self.bf16)
        if self.fp16 and self.use_cpu:
            raise SettingsError("--fp16 does nothing on a CPU. Drop it; bf16 is used where the CPU has it.")
        if self.bf16 is None:
            self.bf16 = not self.fp16 and (on_xla or has_native_bf16(device))

    def changed(self, **changes: Any) -> "MultipleChoiceArguments":
        """A copy with some flags changed, checked like a new one."""
        changes.setdefault("output_dir", self.output_dir if self.output_dir_was_given else None)
        return replace(self, **changes)

    def with_output_dir(self, folder: Path) -> "MultipleChoiceArguments":
        """A copy that writes to `folder`. Unlike `changed`, it leaves the devices and processes as they are set up."""
        duplicate = copy.copy(self)
        duplicate.output_dir, duplicate.output_dir_was_given = str(folder), True
        return duplicate

    @classmethod
    def own_copy(cls, args: TrainingArguments | None) -> "MultipleChoiceArguments":
        """A copy of `args` for a trainer to write to. Plain `TrainingArguments` get our flags at their defaults."""
        if isinstance(args, cls):
            return copy.copy(args)
        given = {} if args is None else {f.name: getattr(args, f.name) for f in fields(args) if f.init}
        return cls(**given)


def default_learning_rate(config: Any, layout: str | None, lora: bool) -> float:
    """Wider models need smaller steps; so do ALBERT, whose layers share them, and a head that is already trained."""
    rate = 1e-4 if config.hidden_size <= 512 else 3e-5 if config.hidden_size <= 768 else 1e-5
    if config.model_type == "albert" or layout == "cloze":
        rate = max(rate / 2, 1e-5)
    return 10 * rate if lora else rate
