from argparse import Namespace
from collections.abc import Iterator

from hf_mcqa.cli.parser import Parser
from hf_mcqa.data import ReadOptions
from hf_mcqa.data.writing import check_output
from hf_mcqa.inference.options import PredictOptions
from hf_mcqa.tasks.options import ModelOptions


def add_flags(parser: Parser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="Files or folders; with several, their overlap too.")
    parser.add_output_file("Also draw the token lengths: .png, .svg or .pdf.", "--histogram_file")
    parser.add_options(ReadOptions)
    parser.add_options(ModelOptions)


def run(flags: Namespace) -> Iterator[str]:
    suffixes = (".png", ".svg", ".pdf")
    histogram = flags.histogram_file and check_output(flags.histogram_file, flags.overwrite, suffixes, flags.files)

    from hf_mcqa.inference import run_inspect

    yield run_inspect(flags.files, PredictOptions.pick(flags), histogram)
