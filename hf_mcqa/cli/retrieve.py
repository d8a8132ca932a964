from argparse import Namespace
from collections.abc import Iterator

from hf_mcqa.cli.parser import Parser
from hf_mcqa.data import ReadOptions
from hf_mcqa.data.writing import json_line
from hf_mcqa.knowledge.options import EvidenceOptions


def add_flags(parser: Parser) -> None:
    parser.add_argument("file", metavar="FILE", help="A file or folder of questions.")
    parser.add_options(EvidenceOptions)
    parser.add_argument("--index", required=True, metavar="FOLDER", help="A folder from `hf-mcqa index`.")
    parser.add_options(ReadOptions)


def run(flags: Namespace) -> Iterator[str]:
    from hf_mcqa.knowledge import run_retrieve

    count = EvidenceOptions.pick(flags).evidence_count
    for question in run_retrieve(flags.file, flags.index, count, ReadOptions.pick(flags)):
        yield json_line(question.to_dict())
