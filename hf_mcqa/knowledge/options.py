"""The flags that add retrieved evidence to questions."""

from dataclasses import dataclass

from hf_mcqa.options import check_options, option

DEFAULT_EVIDENCE_COUNT = 10


@dataclass
class EvidenceOptions:
    index: str | None = option(None, "A folder from `hf-mcqa index`. Its best sentences are added to each choice.")
    evidence_count: int | None = option(
        None, f"Sentences for each choice. Default: as in training, else {DEFAULT_EVIDENCE_COUNT}.", minimum=1
    )

    def __post_init__(self) -> None:
        check_options(self, EvidenceOptions)
