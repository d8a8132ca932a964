"""The flags that add retrieved evidence to questions."""

from dataclasses import dataclass

from hf_mcqa.options import Options, option

DEFAULT_EVIDENCE_COUNT = 10


@dataclass(frozen=True)
class EvidenceOptions(Options):
    index: str | None = option(None, "A folder from `hf-mcqa index`. Its best sentences are added to each choice.")
    evidence_count: int | None = option(
        None, f"Sentences for each choice. Default: as in training, else {DEFAULT_EVIDENCE_COUNT}.", minimum=1
    )
