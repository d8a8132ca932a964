from argparse import Namespace
from collections.abc import Iterator

from hf_mcqa.cli.parser import Parser
from hf_mcqa.data.options import FileOptions


def add_flags(parser: Parser) -> None:
    parser.add_argument("corpus", metavar="CORPUS", help="A MediaWiki dump (.xml or .bz2), a .txt file, or a folder.")
    parser.add_argument("--output_dir", required=True, metavar="FOLDER", help="Where to build the index.")
    parser.add_argument("--overwrite", action="store_true", help="Replace the index in --output_dir.")
    parser.add_options(FileOptions, only=["encoding"])


def run(flags: Namespace) -> Iterator[str]:
    from hf_mcqa.knowledge import run_index

    sentences = run_index(flags.corpus, flags.output_dir, FileOptions.pick(flags), flags.overwrite)
    yield f"Indexed {sentences:,} sentences in {flags.output_dir}\n"
