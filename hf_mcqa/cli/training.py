"""The commands that train one model: train, pretrain and pet."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

from hf_mcqa import training
from hf_mcqa.cli.parser import Parser
from hf_mcqa.pet.options import PetOptions
from hf_mcqa.runs.verdict import verdict_lines
from hf_mcqa.training.options import TrainOptions

_SUMMARY = """train_samples train_runtime train_samples_per_second train_loss
eval_samples eval_loss_before eval_loss eval_accuracy eval_macro_f1 test_accuracy""".split()
_PRETRAINING_FLAGS = """model_name_or_path model_revision trust_remote_code packing max_seq_length encoding
validation_file validation_split max_train_samples max_eval_samples overwrite freeze_embeddings use_peft lora_r
lora_alpha""".split()


def train_flags(parser: Parser) -> None:
    parser.add_options(TrainOptions)
    parser.takes_trainer_flags()


def train(flags: Namespace) -> Iterator[str]:
    yield from _summary(*training.run_training(_arguments(flags)))


def pretrain_flags(parser: Parser) -> None:
    parser.add_argument("--train_file", required=True, metavar="TEXT", help="A .txt file, or a folder of them.")
    parser.add_options(TrainOptions, only=_PRETRAINING_FLAGS)
    parser.takes_trainer_flags()


def pretrain(flags: Namespace) -> Iterator[str]:
    yield from _summary(*training.run_pretraining(_arguments(flags)))


def pet_flags(parser: Parser) -> None:
    parser.add_options(PetOptions)
    train_flags(parser)


def pet(flags: Namespace) -> Iterator[str]:
    from hf_mcqa.pet import report, run_pet

    output_dir, metrics = run_pet(_arguments(flags), PetOptions.pick(flags))
    if metrics["ablations"]:
        yield report.table(metrics["ablations"]) + "\n"
    for group, scores in metrics.get("eval_groups", {}).items():
        yield f"{group}: " + ", ".join(f"{name} {value:.4g}" for name, value in scores.items()) + "\n"
    yield from _summary(output_dir, metrics)


def _arguments(flags: Namespace) -> Any:
    """The `MultipleChoiceArguments` that the command line gives."""
    ours = {spec.name: getattr(flags, spec.name) for spec in fields(TrainOptions) if spec.name in flags}
    return training.MultipleChoiceArguments.from_words(flags.other_words, **ours)


def _summary(output_dir: Path, metrics: dict[str, Any]) -> Iterator[str]:
    if metrics:  # only the main process has them
        yield from (f"{name:26}{metrics[name]:.6g}\n" for name in _SUMMARY if name in metrics)
        yield from (f"{line}\n" for line in verdict_lines(metrics))
        yield f"Saved to {output_dir}\n"
