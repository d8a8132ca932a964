"""`hf-mcqa index`: a corpus in shards, so that memory does not grow with it."""

import os
import tempfile
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

from tqdm import tqdm

from hf_mcqa.data.corpus import corpus_files, read_lines, split_sentences
from hf_mcqa.data.options import FileOptions
from hf_mcqa.data.writing import check_apart, write_json
from hf_mcqa.errors import DataError, SettingsError
from hf_mcqa.knowledge.index import FORMAT, INDEX_FILE, SentenceIndex, shard_folder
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
    check_apart(target, [corpus])
    old_shards = _replaceable_shards(target, overwrite)
    target.parent.mkdir(parents=True, exist_ok=True)
    to_terms, sentences, shards = Terms(), 0, 0
    # Built aside, so that a failure leaves the old index as it was.
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".indexing-") as scratch:
        stream = tqdm(read_corpus(Path(corpus).expanduser(), options or FileOptions()), unit=" sentences", delay=1)
        for chunk in batched(stream, shard_size):
            write_shard(shard_folder(Path(scratch), shards), chunk, to_terms)
            sentences, shards = sentences + len(chunk), shards + 1
        if not sentences:
            raise DataError(f"{corpus} holds no sentences.")
        write_json(Path(scratch, INDEX_FILE), {"format": FORMAT, "sentences": sentences, "shards": shards})
        _swap_in(Path(scratch), target, shards, old_shards)
    return sentences


def _replaceable_shards(target: Path, overwrite: bool) -> list[Path]:
    """The shards of the index in `target`, if there is one and it may be replaced."""
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return []
    try:
        old = SentenceIndex(target)
    except DataError:
        raise SettingsError(f"{target} holds other files. Name a new --output_dir.") from None
    if not overwrite:
        raise SettingsError(f"{target} holds an index. Name a new --output_dir, or pass --overwrite.")
    return [shard.folder for shard in old.shards]


def _swap_in(scratch: Path, target: Path, shards: int, old_shards: list[Path]) -> None:
    """Move the new index to `target`, and the old one to `scratch`. In between, `target` is no index at all."""
    new_shards = [shard_folder(target, number) for number in range(shards)]
    if taken := [folder for folder in new_shards if folder.exists() and folder not in old_shards]:
        raise SettingsError(f"{taken[0]} is no part of the index, and is in the way. Name a new --output_dir.")
    target.mkdir(exist_ok=True)
    for old in filter(Path.exists, [target / INDEX_FILE, *old_shards]):
        old.rename(scratch / f"old-{old.name}")
    for new in [*new_shards, target / INDEX_FILE]:
        (scratch / new.name).rename(new)
