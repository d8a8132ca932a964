"""`hf-mcqa index`: a corpus in shards, so that memory does not grow with it."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from hf_mcqa.data.corpus import corpus_files, read_lines, split_sentences
from hf_mcqa.data.options import FileOptions
from hf_mcqa.data.store import chunks
from hf_mcqa.data.writing import write_json
from hf_mcqa.errors import DataError, SettingsError
from hf_mcqa.knowledge.index import FORMAT, INDEX_FILE, shard_folder
from hf_mcqa.knowledge.shards import write_shard
from hf_mcqa.knowledge.terms import Terms
from hf_mcqa.knowledge.wikipedia import is_dump, read_dump

SHARD_SIZE = 100_000


def read_corpus(path: Path, options: FileOptions) -> Iterator[str]:
    for file in corpus_files(path):
        if is_dump(file):
            yield from read_dump(file)
            continue
        for line in read_lines(file, options):
            is_quoted = line.count('"') == 2 and line[0] == line[-1] == '"'  # a one-column CSV, like OpenBookQA's book
            yield from split_sentences(line[1:-1] if is_quoted else line)


def run_index(
    corpus: str | os.PathLike[str],
    output_dir: str | os.PathLike[str],
    options: FileOptions | None = None,
    overwrite: bool = False,
    shard_size: int = SHARD_SIZE,
) -> int:
    """Index a MediaWiki dump, a text file or a folder of them. Returns the number of sentences."""
    target = Path(output_dir).expanduser().resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        if not (target / INDEX_FILE).exists():
            raise SettingsError(f"{output_dir} holds other files. Name a new --output_dir.")
        if not overwrite:
            raise SettingsError(f"{output_dir} holds an index. Name a new --output_dir, or pass --overwrite.")
    target.parent.mkdir(parents=True, exist_ok=True)
    to_terms, sentences, shards = Terms(), 0, 0
    # Built aside, so that a failure leaves the old index as it was.
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".indexing-") as scratch:
        stream = tqdm(read_corpus(Path(corpus).expanduser(), options or FileOptions()), unit=" sentences", delay=1)
        for chunk in chunks(stream, shard_size):
            write_shard(shard_folder(Path(scratch), shards), chunk, to_terms)
            sentences, shards = sentences + len(chunk), shards + 1
        if not sentences:
            raise DataError(f"{corpus} holds no sentences.")
        target.mkdir(exist_ok=True)
        (target / INDEX_FILE).unlink(missing_ok=True)
        for old in target.glob("shard-[0-9]*"):
            shutil.rmtree(old)
        for number in range(shards):
            shard_folder(Path(scratch), number).rename(shard_folder(target, number))
    write_json(target / INDEX_FILE, {"format": FORMAT, "sentences": sentences, "shards": shards})
    return sentences
