from argparse import Namespace
from collections.abc import Iterator

from hf_mcqa.cli.parser import Parser
from hf_mcqa.data import ReadOptions, load_questions
from hf_mcqa.data.writing import json_line


def add_flags(parser: Parser) -> None:
    parser.add_argument("file", metavar="FILE", help="A file or folder of questions.")
    parser.add_options(ReadOptions)


def run(flags: Namespace) -> Iterator[str]:
    return (json_line(question.to_dict()) for question in load_questions(flags.file, ReadOptions.pick(flags)))
