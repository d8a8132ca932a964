from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from hf_mcqa.cli.parser import Parser
from hf_mcqa.data.writing import json_line
from hf_mcqa.inference.output import check_answers_file, write_plain_answers
from hf_mcqa.runs.answers import COMBINATIONS


def add_flags(parser: Parser) -> None:
    parser.add_runs("All must have answered the same questions.")
    parser.add_argument("--method", choices=COMBINATIONS, default="probability", help="Default: mean probability.")
    parser.add_output_file("Write the answers here. Without it they follow the metrics on standard output.")
    parser.add_output_format()


def run(flags: Namespace) -> Iterator[str]:
    from hf_mcqa.study import run_ensemble

    inputs = [file for folder in flags.runs for file in Path(folder).expanduser().rglob("*_predictions.jsonl")]
    path = check_answers_file(flags.output_file, flags.output_format, flags.overwrite, inputs, (".jsonl",))
    metrics, answers = run_ensemble(flags.runs, flags.method, flags.split)
    yield json_line(metrics)
    if path:
        write_plain_answers(path, flags.output_format, answers)
    else:
        yield from (json_line(answer.to_dict()) for answer in answers)
