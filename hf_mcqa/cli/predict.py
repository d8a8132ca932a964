from argparse import Namespace
from collections.abc import Iterator

from hf_mcqa.cli.parser import Parser
from hf_mcqa.data.writing import json_line
from hf_mcqa.inference.options import PredictOptions


def add_flags(parser: Parser) -> None:
    parser.add_argument("--test_file", required=True, metavar="FILE", help="Questions; labels are optional.")
    parser.add_output_file("Write here: .jsonl, or .csv, .tsv or .xlsx with your own columns kept.")
    parser.add_output_format()
    parser.add_options(PredictOptions)
    parser.add_models()


def run(flags: Namespace) -> Iterator[str]:
    from hf_mcqa.inference import run_predict

    output = flags.output_file, flags.output_format, flags.overwrite
    for answer in run_predict(flags.models, flags.test_file, PredictOptions.pick(flags), *output):
        yield json_line(answer.to_dict())
