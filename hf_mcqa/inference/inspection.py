"""`hf-mcqa inspect`: what was understood of some files, and what to know before training on them."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched, permutations
from pathlib import Path
from textwrap import indent

import numpy as np

from hf_mcqa.batching.tokens import TextTokenizer
from hf_mcqa.data import QuestionSet
from hf_mcqa.data.blanks import has_blank
from hf_mcqa.data.classification import RecordForm
from hf_mcqa.data.form_guessing import read_as_records_if_need_be
from hf_mcqa.data.loading import read_quietly
from hf_mcqa.data.splits import count_overlap, have_conflicting_keys, repeated
from hf_mcqa.data.writing import replacing
from hf_mcqa.inference.options import PredictOptions
from hf_mcqa.runs.model_folder import find_saved_settings, record_form
from hf_mcqa.tasks.building import open_source, resolve_task, task_classes
from hf_mcqa.tasks.defaults import model_to_train
from hf_mcqa.tasks.text import TextTask

_NO_LIMIT = 10**9
_BINS, _BAR, _LISTED = 10, 40, 10


@dataclass
class Inspection:
    name: str
    questions: QuestionSet
    #: Each question's longest sequence, in tokens, and the limit they will meet.
    lengths: np.ndarray
    limit: int
    tokenizer: str
    #: Ids of questions that are the same; `conflicts` are those groups that differ in their answer.
    duplicates: list[list[str]]
    conflicts: list[list[str]]

    def lines(self) -> Iterator[str]:
        questions, first = self.questions, self.questions[0]
        yield f"{self.name}: {len(questions):,} questions, {questions.labelled:,} labelled"
        yield f"  first question: {first.stem[:80]!r} {list(first.choices)[:8]} -> {first.answer!r}"
        yield from (f"  columns: {columns}" for columns in questions.account.columns)
        yield f"  answers read as: {questions.account.reading or 'none'}"
        yield from (indent(warning, "  ") for warning in questions.account.warnings())
        yield f"  choices: {_shares(Counter(len(question.choices) for question in questions))}"
        yield f"  labels, from 0: {_shares(Counter(label for label in questions.labels if label >= 0)) or 'none'}"
        yield f"  with a blank: {sum(map(has_blank, questions)):,}"
        yield f"  with a passage: {sum(bool(question.context) for question in questions):,}"
        yield f"  duplicates: {len(self.duplicates):,} groups, {len(self.conflicts):,} with conflicting answers"
        yield from (f"    conflicting: {', '.join(ids)}" for ids in self.conflicts[:_LISTED])
        median, high, longest = np.percentile(self.lengths, [50, 95, 100])
        yield f"  tokens ({self.tokenizer}): median {median:.0f}, 95% within {high:.0f}, longest {longest:.0f}"
        step = math.ceil((np.ptp(self.lengths) + 1) / _BINS)
        counts = np.bincount((self.lengths - self.lengths.min()) // step)
        for start, count in zip(range(self.lengths.min(), self.lengths.max() + 1, step), counts, strict=True):
            yield f"    {start:>5}-{start + step - 1:<5} {count:>7,} {'#' * int(np.ceil(_BAR * count / counts.max()))}"
        yield f"  truncated at --max_seq_length {self.limit}: {(self.lengths > self.limit).sum():,}"


def run_inspect(
    files: Sequence[str],
    options: PredictOptions | None = None,
    histogram: Path | None = None,
    form: RecordForm | None = None,
) -> str:
    """`form` is a PET task's. Without one, the files are read as the model reads them, or as `pet` would."""
    options = options or PredictOptions()
    saved = find_saved_settings(options.model_name_or_path) if options.model_name_or_path else {}
    form = form or record_form(saved) or read_as_records_if_need_be(files, options)
    if form and not saved:
        options = replace(options, layout=TextTask.name)
    lenient = replace(options, skip_invalid_rows=True)
    sets: dict[str, QuestionSet] = {}
    for file, own_options in zip(files, lenient.for_each_file(), strict=False):
        sets[str(file)] = read_quietly(file, own_options, "wanted", form)
    inspections = [_inspect(name, questions, options) for name, questions in sets.items()]
    lines = [line for inspection in inspections for line in inspection.lines()]
    for one, other in permutations(sets, 2):
        lines.append(f"overlap: {count_overlap(sets[one], sets[other]):,} questions of {one} are also in {other}")
    if histogram:
        _plot(inspections, histogram)
    return "\n".join(lines) + "\n"


def _inspect(name: str, questions: QuestionSet, options: PredictOptions) -> Inspection:
    groups = [[questions[index] for index in group] for group in repeated(questions)]
    conflicts = list(filter(have_conflicting_keys, groups))

    source = open_source(options.model_name_or_path or model_to_train(questions, options), options)
    kind = task_classes(source, options)[0]
    task = resolve_task(kind, options, source.saved_settings).fit(source.config, questions, trains=True)
    task = task.gather(options, source.name, questions)
    uncut, tokenize = replace(task, max_seq_length=_NO_LIMIT), TextTokenizer(source.tokenizer())
    examples = (example for chunk in batched(questions, 512) for example in uncut.encode(chunk, tokenize))
    lengths = np.array([max(tokens.length for tokens in example.sequences) for example in examples])
    ids = [[[question.id for question in group] for group in found] for found in (groups, conflicts)]
    return Inspection(name, questions, lengths, task.max_seq_length, source.name, *ids)


def _shares(counts: Counter[int]) -> str:
    return ", ".join(f"{value} ({count / counts.total():.1%})" for value, count in sorted(counts.items()))


def _plot(inspections: list[Inspection], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    axes = figure.subplots()
    names = [Path(inspection.name).name.replace("$", r"\$") for inspection in inspections]
    axes.hist([inspection.lengths for inspection in inspections], bins=30, label=names)
    axes.set(xlabel="tokens in the longest sequence", ylabel="questions")
    axes.legend()
    with replacing(path) as scratch:
        figure.savefig(scratch)
