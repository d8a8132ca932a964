"""The flags of the commands that answer questions. Reading them does not load torch."""

from dataclasses import dataclass

from hf_mcqa.data import ReadOptions
from hf_mcqa.errors import SettingsError
from hf_mcqa.knowledge.evidence import EvidenceOptions
from hf_mcqa.options import option
from hf_mcqa.tasks.options import ModelOptions


@dataclass(frozen=True)
class PredictOptions(EvidenceOptions, ReadOptions, ModelOptions):
    device: str | None = option(None, "cpu, cuda, cuda:1, mps, ... Default: an accelerator if there is one.")
    dtype: str | None = option(
        None,
        "Default: bfloat16 where it is native; else on a GPU float16, if the model is safe in it.",
        ("float32", "bfloat16", "float16"),
    )
    min_probability: float = option(0.0, "Give no answer where the best choice is less probable than this.", minimum=0)
    batch_tokens: int | None = option(
        None, "Tokens in a batch. Default: on a CPU 1,024, or 512 for a decoder; else 16,384.", minimum=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_probability > 1:
            raise SettingsError(f"--min_probability is at most 1, not {self.min_probability:g}. For 80%, write 0.8.")
