"""The commands over several runs: study, compare and ensemble."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from hf_mcqa.cli.parser import Parser
from hf_mcqa.data import ReadOptions
from hf_mcqa.data.writing import json_line
from hf_mcqa.errors import TrainingError
from hf_mcqa.inference.options import PredictOptions
from hf_mcqa.inference.output import check_predictions_file, write_plain_answers
from hf_mcqa.runs.answers import COMBINATIONS


def _add_runs(parser: Parser, help: str) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help=f"A run's folder, or a folder of runs. {help}")
    parser.add_argument("--split", choices=("eval", "test"), default="eval", help="Whose answers. Default: eval.")


def study_flags(parser: Parser) -> None:
    parser.add_argument("file", metavar="STUDY.yaml", help="The study. Flags of `train` after it apply to every run.")
    parser.add_argument("--output_dir", metavar="FOLDER", help="Default: the file's, else runs/ and the file's name.")
    parser.add_argument("--seeds", type=int, metavar="N", help="Run so many seeds, in place of the file's number.")
    parser.add_argument("--keep_weights", action="store_true", help="Keep each run's model, not only its answers.")
    parser.takes_trainer_flags()


def study(flags: Namespace) -> Iterator[str]:
    from hf_mcqa.study import report, run_study

    if result := run_study(flags.file, flags.output_dir, flags.other_words, flags.seeds, flags.keep_weights):
        yield report.as_text(result)
        if result["failures"]:
            raise TrainingError("Some runs failed. The same command tries them again, and keeps the others.")


def compare_flags(parser: Parser) -> None:
    _add_runs(parser, "The first is the baseline.")
    parser.add_argument("--json", action="store_true", help="Print the report as JSON.")
    parser.add_argument("--validation_file", metavar="FILE", help="Score the runs, or any models, afresh on this file.")
    parser.add_options(ReadOptions)


def compare(flags: Namespace) -> Iterator[str]:
    from hf_mcqa.study import report, run_compare

    result = run_compare(flags.runs, flags.split, flags.validation_file, PredictOptions.pick(flags))
    yield json_line(result) if flags.json else report.as_text(result)


def ensemble_flags(parser: Parser) -> None:
    _add_runs(parser, "All must have answered the same questions.")
    parser.add_argument("--method", choices=COMBINATIONS, default="probability", help="Default: mean probability.")
    parser.add_output_file("Write the answers here. Without it they follow the metrics on standard output.")
    parser.add_output_format()


def ensemble(flags: Namespace) -> Iterator[str]:
    from hf_mcqa.study import run_ensemble

    inputs = [file for folder in flags.runs for file in Path(folder).expanduser().rglob("*_predictions.jsonl")]
    path = check_predictions_file(flags.output_file, flags.output_format, flags.overwrite, inputs, (".jsonl",))
    metrics, answers = run_ensemble(flags.runs, flags.method, flags.split)
    yield json_line(metrics)
    if path:
        write_plain_answers(path, flags.output_format, answers)
    else:
        yield from (json_line(answer.to_dict()) for answer in answers)
