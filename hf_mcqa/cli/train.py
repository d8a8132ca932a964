from argparse import Namespace
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from hf_mcqa.cli.parser import Parser
from hf_mcqa.training.options import TrainOptions

_SUMMARY = [
    *("train_samples", "train_runtime", "train_samples_per_second", "train_loss"),
    *("eval_samples", "eval_loss_before", "eval_loss", "eval_accuracy", "eval_macro_f1", "test_accuracy"),
]


def add_flags(parser: Parser) -> None:
    parser.add_options(TrainOptions)
    parser.takes_trainer_flags()


def run(flags: Namespace) -> Iterator[str]:
    from hf_mcqa.training import MultipleChoiceArguments, run_training

    yield from summary(*run_training(MultipleChoiceArguments(**training_flags(flags))))


def training_flags(flags: Namespace) -> dict[str, Any]:
    from hf_mcqa.training.flags import parse_flags

    ours = {field.name: getattr(flags, field.name) for field in fields(TrainOptions) if field.name in flags}
    return ours | parse_flags(flags.trainer_words)


def summary(output_dir: object, metrics: dict[str, Any]) -> Iterator[str]:
    if metrics:  # only the main process has them
        yield from (f"{name:26}{metrics[name]:.6g}\n" for name in _SUMMARY if name in metrics)
        yield f"Saved to {output_dir}\n"
