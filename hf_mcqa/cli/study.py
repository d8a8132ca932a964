from argparse import Namespace
from collections.abc import Iterator

from hf_mcqa.cli.parser import Parser
from hf_mcqa.errors import TrainingError


def add_flags(parser: Parser) -> None:
    parser.add_argument("file", metavar="STUDY.yaml", help="The study. Flags of `train` after it apply to every run.")
    parser.add_argument("--output_dir", metavar="FOLDER", help="Default: the file's, else runs/ and the file's name.")
    parser.add_argument("--seeds", type=int, metavar="N", help="Use only the first N of the file's seeds.")
    parser.takes_trainer_flags()


def run(flags: Namespace) -> Iterator[str]:
    from hf_mcqa.study import run_study
    from hf_mcqa.study.report import as_text

    if report := run_study(flags.file, flags.output_dir, flags.other_words, flags.seeds):
        yield as_text(report)
        if report["failures"]:
            raise TrainingError("Some runs failed. The same command tries them again, and keeps the others.")
