from argparse import Namespace
from collections.abc import Iterator

from hf_mcqa.cli.parser import Parser
from hf_mcqa.data.writing import json_line


def add_flags(parser: Parser) -> None:
    parser.add_runs("The first is the baseline.")
    parser.add_argument("--json", action="store_true", help="Print the report as JSON.")


def run(flags: Namespace) -> Iterator[str]:
    from hf_mcqa.study import run_compare
    from hf_mcqa.study.report import as_text

    yield (json_line if flags.json else as_text)(run_compare(flags.runs, flags.split))
