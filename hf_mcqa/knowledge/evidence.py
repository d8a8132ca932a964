"""Questions with the best sentences for each of their choices, and the flags that ask for them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import batched
from typing import TYPE_CHECKING, ClassVar, Protocol

from hf_mcqa.data import Question, ReadOptions, Source, load_questions
from hf_mcqa.errors import SettingsError
from hf_mcqa.options import Options, option

DEFAULT_EVIDENCE_COUNT = 10
if TYPE_CHECKING:
    from hf_mcqa.knowledge.index import SentenceIndex


@dataclass(frozen=True)
class EvidenceOptions(Options):
    index: str | None = option(None, "A folder from `hf-mcqa index`. Its best sentences are added to each choice.")
    evidence_count: int | None = option(
        None, f"Sentences for each choice. Default: as in training, else {DEFAULT_EVIDENCE_COUNT}.", minimum=1
    )


class EvidenceReader(Protocol):
    """What this module needs to know of a task."""

    name: ClassVar[str]
    reads_evidence: ClassVar[bool]


def open_index(options: EvidenceOptions, task: EvidenceReader) -> "SentenceIndex | None":
    if options.index is None:
        return None
    from hf_mcqa.knowledge.index import SentenceIndex

    check_reads_evidence(task)
    return SentenceIndex(options.index)


def check_reads_evidence(task: EvidenceReader) -> None:
    if not task.reads_evidence:
        raise SettingsError(f"--index adds sentences to each choice, which the {task.name} layout cannot read.")


def require_evidence(questions: Iterable[Question], model: str) -> None:
    """Refuse to score a model that was trained with evidence on questions that have none."""
    if bare := next((question for question in questions if not question.evidence), None):
        raise SettingsError(
            f"{model} is trained with retrieved evidence, and question {bare.id} has none. Pass the same --index."
        )


def with_evidence(questions: Iterable[Question], index: "SentenceIndex", count: int | None) -> Iterator[Question]:
    for chunk in batched(questions, 256):
        found = index.search([(q.stem, q.choices) for q in chunk], count or DEFAULT_EVIDENCE_COUNT)
        yield from (replace(question, evidence=evidence) for question, evidence in zip(chunk, found, strict=True))


def run_retrieve(
    source: Source, index: str, evidence_count: int | None = None, options: ReadOptions | None = None
) -> Iterator[Question]:
    """`hf-mcqa retrieve`."""
    from hf_mcqa.knowledge.index import SentenceIndex

    return with_evidence(load_questions(source, options), SentenceIndex(index), evidence_count)
