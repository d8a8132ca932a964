"""`index` and `retrieve` as the corpus grows, beside a plain bm25s script.

To reach each size the corpus is repeated, with a number in each sentence.
"""

import json
import sys
import tempfile
from argparse import Namespace
from functools import partial
from itertools import cycle, islice
from pathlib import Path

_SIZES = (100_000, 1_000_000)


def plain_bm25s(step: str, file: str, index: str) -> None:
    import bm25s
    import Stemmer

    tokenize = partial(bm25s.tokenize, stopwords="en", stemmer=Stemmer.Stemmer("english"))
    lines = Path(file).read_text(encoding="utf-8").splitlines()
    if step == "index":
        model = bm25s.BM25()
        model.index(tokenize(lines))
        model.save(index, corpus=lines)
    else:
        queries = [f"{row['question']} {choice}" for row in map(json.loads, lines) for choice in row["choices"]]
        print(bm25s.BM25.load(index, load_corpus=True, mmap=True).retrieve(tokenize(queries), k=10))


def main(setup: Namespace) -> None:
    # Imported here, so that the peer's process does not pay for them.
    from benchmarks.harness import command, in_rounds, peak, process, sample, spread
    from hf_mcqa.data.options import FileOptions
    from hf_mcqa.data.writing import markdown_table, write_json_lines, write_text
    from hf_mcqa.knowledge.building import read_corpus

    def both(step: str, words: tuple[object, ...], their_index: Path) -> tuple[float, ...]:
        return *command(step, *words), *process("-m", __name__, step, words[0], their_index)

    sentences = list(read_corpus(Path(setup.corpus), FileOptions()))
    rows = [["", "sentences", "seconds", "peak MB", "disk MB", "bm25s: seconds", "bm25s: peak MB"]]
    with tempfile.TemporaryDirectory() as scratch:
        questions, corpus = Path(scratch, "questions.jsonl"), Path(scratch, "corpus.txt")
        write_json_lines(questions, (question.to_dict() | {"label": None} for question in sample(setup)))
        given = partial(command, "index", setup.corpus, "--output_dir", Path(scratch, "given"), "--overwrite")
        seconds, megabytes = in_rounds(setup, given)
        rows.append(["index, as given", f"{len(sentences):,}", spread(seconds), peak(megabytes), "", "", ""])
        for size in _SIZES:
            write_text(corpus, "".join(f"{n} {text}\n" for n, text in enumerate(islice(cycle(sentences), size))))
            ours, theirs = Path(scratch, f"ours-{size}"), Path(scratch, f"theirs-{size}")
            steps = {"index": (corpus, "--output_dir", ours, "--overwrite"), "retrieve": (questions, "--index", ours)}
            for step, words in steps.items():
                seconds, megabytes, peer_seconds, peer_megabytes = in_rounds(setup, partial(both, step, words, theirs))
                disk = sum(file.stat().st_size for file in ours.rglob("*")) / 1e6
                own = spread(seconds), peak(megabytes), f"{disk:,.0f}"
                rows.append([step, f"{size:,}", *own, spread(peer_seconds), peak(peer_megabytes)])
    print(markdown_table(rows))


if __name__ == "__main__":
    plain_bm25s(*sys.argv[1:])
