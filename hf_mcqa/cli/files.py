"""The commands that read files and need no trained model: convert, inspect, index and retrieve."""

from argparse import Namespace
from collections.abc import Iterator

from hf_mcqa.cli.parser import Parser
from hf_mcqa.data import ReadOptions, load_questions
from hf_mcqa.data.options import FileOptions
from hf_mcqa.data.writing import check_output, json_line
from hf_mcqa.inference.options import PredictOptions
from hf_mcqa.knowledge.evidence import EvidenceOptions, run_retrieve
from hf_mcqa.tasks.options import ModelOptions


def convert_flags(parser: Parser) -> None:
    parser.add_argument("file", metavar="FILE", help="A file or folder of questions.")
    parser.add_options(ReadOptions)


def convert(flags: Namespace) -> Iterator[str]:
    return (json_line(question.to_dict()) for question in load_questions(flags.file, ReadOptions.pick(flags)))


def inspect_flags(parser: Parser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="Files or folders; with several, their overlap too.")
    parser.add_output_file("Also draw the token lengths: .png, .svg or .pdf.", "--histogram_file")
    parser.add_options(ReadOptions)
    parser.add_options(ModelOptions)
    parser.add_argument("--task", metavar="TEXT", help="Read the files as `pet` does with this task.")


def inspect(flags: Namespace) -> Iterator[str]:
    suffixes = (".png", ".svg", ".pdf")
    histogram = flags.histogram_file and check_output(flags.histogram_file, flags.overwrite, suffixes, flags.files)

    from hf_mcqa.inference import run_inspect
    from hf_mcqa.pet import load_task

    form = load_task(flags.task).form if flags.task else None
    yield run_inspect(flags.files, PredictOptions.pick(flags), histogram, form)


def index_flags(parser: Parser) -> None:
    parser.add_argument("corpus", metavar="CORPUS", help="A MediaWiki dump (.xml or .bz2), a .txt file, or a folder.")
    parser.add_argument("--output_dir", required=True, metavar="FOLDER", help="Where to build the index.")
    parser.add_argument("--overwrite", action="store_true", help="Replace the index in --output_dir.")
    parser.add_options(FileOptions, only=["encoding"])


def index(flags: Namespace) -> Iterator[str]:
    from hf_mcqa.knowledge import run_index

    sentences = run_index(flags.corpus, flags.output_dir, FileOptions.pick(flags), flags.overwrite)
    yield f"Indexed {sentences:,} sentences in {flags.output_dir}\n"


def retrieve_flags(parser: Parser) -> None:
    convert_flags(parser)
    parser.add_options(EvidenceOptions)
    parser.add_argument("--index", required=True, metavar="FOLDER", help="A folder from `hf-mcqa index`.")


def retrieve(flags: Namespace) -> Iterator[str]:
    count = EvidenceOptions.pick(flags).evidence_count
    for question in run_retrieve(flags.file, flags.index, count, ReadOptions.pick(flags)):
        yield json_line(question.to_dict())
