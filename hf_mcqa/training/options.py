"""Our flags for training, apart from transformers'. Reading them does not load torch."""

import os
from dataclasses import dataclass

from hf_mcqa.data import ReadOptions
from hf_mcqa.errors import SettingsError
from hf_mcqa.knowledge.evidence import EvidenceOptions
from hf_mcqa.options import option, switch
from hf_mcqa.runs.identity import ABSOLUTE, RELATIVE
from hf_mcqa.tasks.options import ModelOptions

_SHORTEST_PROBE = 0.01


@dataclass(frozen=True)
class TrainOptions(EvidenceOptions, ReadOptions, ModelOptions):
    # In this order, transformers' own parser reads it too.
    train_file: list[str] | str | None = option(
        None, "One or more files or folders of questions. With no data named, a small sample is used."
    )
    validation_file: str | None = option(None, "Questions to evaluate on.")
    test_file: str | None = option(None, "Questions to answer after training; labels are optional.")
    unlabeled_file: str | None = option(None, "Questions for VAT, MLM or a teacher; labels are ignored.")
    dataset_name: str | None = option(None, "A data set to load with the datasets library, in place of files.")
    dataset_config_name: str | None = option(None, "That data set's configuration.")
    validation_split: float = option(
        0.1, "Share of the training data held out if no validation data is named.", minimum=0
    )
    max_train_samples: int | None = option(None, "Use only the first N training questions.", minimum=1)
    max_eval_samples: int | None = option(None, "Use only the first N validation questions.", minimum=1)
    early_stopping_patience: int | None = option(
        None, "Stop after so many evaluations in a row with no gain, and keep the best checkpoint.", minimum=1
    )
    overwrite: bool = option(False, "Replace the run in --output_dir.")

    vat_eps: float = option(0.0, "Strength of VAT's perturbation: 1 suits any model, and 0 turns VAT off.", minimum=0)
    vat_scale: str | None = option(
        None,
        "relative, the default: --vat_eps follows the length of each sequence's embeddings. absolute: it is a length.",
        (RELATIVE, ABSOLUTE),
    )
    vat_xi: float | None = option(
        None, "Length of the probe that finds VAT's direction. Default: 0, the limit; 1 with several steps.", minimum=0
    )
    vat_alpha: float = option(1.0, "Weight of the VAT term.", minimum=0)
    vat_steps: int = option(1, "Refinements of VAT's direction; 0 leaves it random.", minimum=0)
    vat_symmetric: bool = option(True, "Add the reverse KL, whose gradient flows through the clean pass.")
    mlm_alpha: float = option(0.0, "Weight of the auxiliary masked-LM term; 0 turns it off.", minimum=0)
    unlabeled_ratio: int = option(1, "Unlabelled questions drawn for each labelled one.", minimum=1)
    teacher: list[str] | str | None = option(
        None, "Also learn from these models' answers, or from files that `predict --with_scores` wrote."
    )
    teacher_weight: float = option(0.5, "The teachers' share in a labelled question's target.", minimum=0)
    temperature: float = option(1.0, "Temperature at which soft labels are learned.", minimum=0.01)

    freeze_embeddings: bool = option(False, "Leave the word embeddings as they are, which saves time and memory.")
    use_peft: bool | None = switch("Train a LoRA adapter in place of all weights. Default: for a decoder.")
    lora_r: int = option(16, "LoRA's rank.", minimum=1)
    lora_alpha: int = option(32, "LoRA's scale.", minimum=1)
    lora_dropout: float = option(0.0, "Dropout on LoRA's input.", minimum=0)

    stop_on_collapse: bool = option(True, "Fail a run whose scores stay uniform and whose loss stays at chance.")
    cuda_graphs: bool = option(False, "Replay each step as a CUDA graph. Experimental: it has not yet run on a GPU.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.validation_split >= 1:
            raise SettingsError(f"--validation_split is a share below 1, not {self.validation_split}.")
        if self.teacher_weight > 1:
            raise SettingsError(f"--teacher_weight is a share of at most 1, not {self.teacher_weight}.")
        if self.probe_length < _SHORTEST_PROBE and (self.probe_length or self.vat_steps > 1):
            raise SettingsError(
                f"A probe shorter than {_SHORTEST_PROBE} drowns in rounding. --vat_xi 0 gives the limit, with "
                "--vat_steps 1."
            )
        if self.dataset_name and self.train_file:
            raise SettingsError("Name either --dataset_name or --train_file, not both.")

    @property
    def train_files(self) -> list[str]:
        return _listed(self.train_file)

    @property
    def teachers(self) -> list[str]:
        return [os.path.expanduser(teacher) for teacher in _listed(self.teacher)]  # noqa: PTH111 (it may be no path)

    @property
    def uses_vat(self) -> bool:
        return self.vat_eps > 0 and self.vat_alpha > 0

    @property
    def vat_is_relative(self) -> bool:
        return self.vat_scale != ABSOLUTE

    @property
    def probe_length(self) -> float:
        """--vat_xi, or its default."""
        return float(self.vat_steps > 1) if self.vat_xi is None else self.vat_xi

    @property
    def vat_skips_probe(self) -> bool:
        """Whether VAT takes its direction from the clean pass itself."""
        return self.uses_vat and self.vat_steps == 1 and not self.probe_length


def _listed(names: list[str] | str | None) -> list[str]:
    if isinstance(names, list | tuple):
        return list(names)
    return [names] if names else []
