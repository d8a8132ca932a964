from argparse import Namespace
from collections.abc import Iterator

from hf_mcqa.cli.parser import Parser
from hf_mcqa.cli.train import summary, training_arguments
from hf_mcqa.pet.options import PetOptions
from hf_mcqa.training.options import TrainOptions


def add_flags(parser: Parser) -> None:
    parser.add_options(PetOptions)
    parser.add_options(TrainOptions)
    parser.takes_trainer_flags()


def run(flags: Namespace) -> Iterator[str]:
    from hf_mcqa.pet import report, run_pet

    output_dir, metrics = run_pet(training_arguments(flags), PetOptions.pick(flags))
    if metrics["ablations"]:
        yield report.table(metrics["ablations"]) + "\n"
    for group, scores in metrics.get("eval_groups", {}).items():
        yield f"{group}: " + ", ".join(f"{name} {value:.4g}" for name, value in scores.items()) + "\n"
    yield from summary(output_dir, metrics)
