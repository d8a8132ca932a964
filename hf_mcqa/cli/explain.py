from argparse import Namespace
from collections.abc import Iterator

from hf_mcqa.cli.parser import Parser
from hf_mcqa.inference.options import PredictOptions


def add_flags(parser: Parser) -> None:
    parser.add_argument("--test_file", required=True, metavar="FILE", help="Questions; labels are optional.")
    parser.add_output_file("The .html page to write.", required=True)
    parser.add_argument("--group_by", nargs="+", default=(), metavar="COLUMN", help="Also give accuracy by these.")
    parser.add_argument("--max_questions", type=int, default=500, metavar="N", help="Questions to show. Default: 500.")
    parser.add_options(PredictOptions)


def run(flags: Namespace) -> Iterator[str]:
    from hf_mcqa.explain import run_explain

    options = PredictOptions.pick(flags)
    run_explain(None, flags.test_file, flags.output_file, options, flags.group_by, flags.max_questions, flags.overwrite)
    return iter(())
