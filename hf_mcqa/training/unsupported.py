"""The values of `TrainingArguments` that cannot work here. They are refused before any work is done."""

import math
import os
from collections.abc import Collection

from transformers import TrainingArguments
from transformers.integrations import get_available_reporting_integrations

from hf_mcqa.errors import SettingsError
from hf_mcqa.options import suggestion

_INEXACT = "it would make results silently inexact"
_CASTS = "it would cast the weights that are then saved; use --bf16 or --fp16"
#: Flags that must be off, and why.
_MUST_BE_OFF = {
    "ddp_static_graph": _INEXACT,
    "enable_jit_checkpoint": "SIGTERM already ends a run with a checkpoint",
    "neftune_noise_alpha": _INEXACT,
    "bf16_full_eval": _CASTS,
    "fp16_full_eval": _CASTS,
    "deepspeed": "use DDP or FSDP2",
    "parallelism_config": "use DDP or FSDP2",
    "use_liger_kernel": "its kernels do not take packed batches",
    "eval_use_gather_object": "scores are tensors",
    "save_on_each_node": "the machines must share --output_dir",
}
#: The bounds of numbers that Trainer does not check.
_RANGES = {
    "num_train_epochs": (-math.inf, 1e9),
    "label_smoothing_factor": (0, 1),
    "lora_dropout": (0, 1),
    "max_grad_norm": (0, math.inf),
    "save_steps": (0, 1e18),
    "eval_steps": (0, 1e18),
    "eval_accumulation_steps": (1, math.inf),
    "dataloader_num_workers": (0, math.inf),
    "dataloader_prefetch_factor": (1, math.inf),
}
_CHOICES = {
    "train_sampling_strategy": ("random", "sequential", "group_by_length", "batch_rebalance"),
    "torch_compile_mode": (None, "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"),
    "hub_strategy": ("end", "every_save"),  # the others upload the optimizer's state
}


def check_given(args: TrainingArguments) -> None:
    """The checks that come before Trainer acts on a flag, by importing a library or starting processes."""
    if args.max_steps == 0 or (args.max_steps < 0 and not args.num_train_epochs > 0):
        raise SettingsError("--max_steps or --num_train_epochs must be above 0.")
    if not 0 <= args.seed < 2**32 or (args.data_seed or 0) < 0:
        raise SettingsError("A seed must be a whole number from 0 to 2**32 - 1.")
    for name, reason in _MUST_BE_OFF.items():
        if getattr(args, name):
            raise SettingsError(f"--{name} is not supported: {reason}.")
    if os.environ.get("ACCELERATE_USE_DEEPSPEED", "").lower() == "true":
        raise SettingsError("DeepSpeed is not supported. Configure the launcher for DDP or FSDP2.")
    for name, (low, high) in _RANGES.items():
        if (value := getattr(args, name)) is not None and not low <= value <= high:
            raise SettingsError(f"--{name} cannot be {value}.")
    for name, allowed in _CHOICES.items():
        if (value := getattr(args, name)) not in allowed:
            raise SettingsError(f"--{name} must be one of {', '.join(filter(None, allowed))}, not {value}.")
    if not args.dataloader_in_order:
        raise SettingsError("--dataloader_in_order must be true: answers and resuming depend on the batches' order.")
    if args.dataloader_num_workers == 0:
        for name in ("dataloader_persistent_workers", "dataloader_multiprocessing_context"):
            if getattr(args, name):
                raise SettingsError(f"--{name} needs --dataloader_num_workers.")
    if args.label_names not in (None, ["labels"]):
        raise SettingsError("--label_names is not supported. Name the answers' column with --answer_column.")
    if set(args.include_for_metrics) - {"loss"}:
        raise SettingsError("--include_for_metrics takes only loss: a row of inputs holds several questions.")


def uses_fsdp(args: TrainingArguments) -> bool:
    return bool(args.fsdp) or os.environ.get("ACCELERATE_USE_FSDP") == "true"


def check_resolved(args: TrainingArguments) -> None:
    """The checks of values that Trainer has parsed."""
    if missing := [name for name in args.report_to if name not in get_available_reporting_integrations()]:
        raise SettingsError(f"--report_to {missing[0]}: no such package is installed. Install it, or drop the flag.")
    loader = args.accelerator_config
    if loader.split_batches or loader.dispatch_batches or not loader.even_batches:
        raise SettingsError("--accelerator_config: split_batches, dispatch_batches and even_batches cannot be changed.")
    if args.world_size > 1 and not args.average_tokens_across_devices:
        raise SettingsError("--average_tokens_across_devices must be true: the loss is a mean over the whole step.")
    if (args.activation_checkpointing_kwargs or {}).get("use_reentrant"):
        raise SettingsError("Reentrant checkpointing cannot give VAT its direction. Drop use_reentrant.")
    if args.use_peft and uses_fsdp(args):
        raise SettingsError("--use_peft cannot be combined with FSDP. Use one of the two.")
    if args.save_strategy == "steps" and not args.save_steps:
        raise SettingsError("--save_steps must be above 0. For no checkpoints, pass --save_strategy no.")


def check_evaluation(args: TrainingArguments, sets: Collection[str], metrics: Collection[str] | None) -> None:
    """`sets` names the validation sets, "" for a single one. `metrics` are the names that evaluation gives on each, or
    None if the user's own `compute_metrics` decides."""
    if not sets and (args.eval_strategy != "no" or args.eval_on_start or args.early_stopping_patience):
        raise SettingsError(
            "Evaluating during training needs validation questions; test questions never choose a checkpoint. Name a "
            "--validation_file, or hold some out with --validation_split."
        )
    if args.eval_strategy == "no" and (args.load_best_model_at_end or args.save_strategy == "best"):
        raise SettingsError("The best checkpoint is found by evaluating. Set --eval_strategy to steps or epoch.")
    if metrics is None:
        return
    if args.batch_eval_metrics or not args.eval_do_concat_batches:
        flag = "--batch_eval_metrics" if args.batch_eval_metrics else "--eval_do_concat_batches false"
        raise SettingsError(f"{flag} is for a compute_metrics of your own, in Python. Drop it.")
    wanted = args.metric_for_best_model
    metrics = [f"{name}_{metric}".removeprefix("_") for name in sets or [""] for metric in metrics]
    if wanted and wanted.removeprefix("eval_") not in metrics:
        raise SettingsError(
            f"--metric_for_best_model must be one of {', '.join(metrics)}, not {wanted}.{suggestion(wanted, metrics)}"
        )
