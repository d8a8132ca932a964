from argparse import Namespace
from collections.abc import Iterator
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from hf_mcqa.cli.parser import Parser
from hf_mcqa.training.options import TrainOptions

if TYPE_CHECKING:
    from hf_mcqa.training.arguments import MultipleChoiceArguments

_SUMMARY = """train_samples train_runtime train_samples_per_second train_loss
eval_samples eval_loss_before eval_loss eval_accuracy eval_macro_f1 test_accuracy""".split()


def add_flags(parser: Parser) -> None:
    parser.add_options(TrainOptions)
    parser.takes_trainer_flags()


def run(flags: Namespace) -> Iterator[str]:
    from hf_mcqa.training import run_training

    yield from summary(*run_training(training_arguments(flags)))


def training_arguments(flags: Namespace) -> "MultipleChoiceArguments":
    from hf_mcqa.training import MultipleChoiceArguments

    ours = {spec.name: getattr(flags, spec.name) for spec in fields(TrainOptions) if spec.name in flags}
    return MultipleChoiceArguments.from_words(flags.other_words, **ours)


def summary(output_dir: object, metrics: dict[str, Any]) -> Iterator[str]:
    if metrics:  # only the main process has them
        yield from (f"{name:26}{metrics[name]:.6g}\n" for name in _SUMMARY if name in metrics)
        yield f"Saved to {output_dir}\n"
