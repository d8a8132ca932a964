from argparse import Namespace
from collections.abc import Iterator

from hf_mcqa.cli.parser import Parser
from hf_mcqa.data.writing import json_line
from hf_mcqa.inference.options import PredictOptions


def add_flags(parser: Parser) -> None:
    parser.add_argument("--validation_file", required=True, metavar="FILE", help="Labelled questions.")
    parser.add_options(PredictOptions)
    parser.add_models()


def run(flags: Namespace) -> Iterator[str]:
    from hf_mcqa.inference import run_evaluate

    yield json_line(run_evaluate(flags.models, flags.validation_file, PredictOptions.pick(flags)))
