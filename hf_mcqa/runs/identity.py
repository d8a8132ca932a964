"""What a run's result depends on, and so what must be unchanged for it to resume."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hf_mcqa.data.rows import visible_files
from hf_mcqa.data.store import fingerprint
from hf_mcqa.runs.model_folder import model_files

Identity = dict[str, Any]

# Flags that choose or read data are absent: the data counts by its contents.
_DECISIVE = """
model_name_or_path model_revision layout pooling scoring prompt question_prefix choice_prefix max_seq_length packing
chat_template num_shots evidence_count freeze_embeddings use_peft lora_r lora_alpha lora_dropout
vat_eps vat_xi vat_alpha vat_steps vat_symmetric mlm_alpha unlabeled_ratio temperature label_smoothing_factor
num_train_epochs max_steps per_device_train_batch_size gradient_accumulation_steps auto_find_batch_size
learning_rate lr_scheduler_type lr_scheduler_kwargs warmup_steps weight_decay max_grad_norm
optim optim_args optim_target_modules adam_beta1 adam_beta2 adam_epsilon
seed data_seed train_sampling_strategy dataloader_drop_last use_cpu bf16 fp16 tf32
load_best_model_at_end metric_for_best_model greater_is_better early_stopping_patience
""".split()
_DECISIVE_WITH_A_METRIC = ["eval_strategy", "eval_steps", "eval_delay"]
#: What format 1 did not know. Its runs ran as if they were None.
LATER_FLAGS = (
    *"prompt early_stopping_patience chat_template num_shots shots_file teacher sentence_model".split(),
    "soft labels",
)
#: --use_peft false, which for an encoder is the default, but not for a decoder.
NO_LORA = "use_peft false"
#: The values of --vat_scale.
RELATIVE, ABSOLUTE = "relative", "absolute"
#: What may differ when a run goes on from its own checkpoint.
LENGTH = {"num_train_epochs", "max_steps", "starting checkpoint"}


def settings_identity(flags: Mapping[str, Any], processes: int) -> Identity:
    """Those of the training `flags` that decide the result, and a stamp of the model and the index that they name."""
    has_metric = flags["metric_for_best_model"] or flags["early_stopping_patience"]
    names = _DECISIVE + (_DECISIVE_WITH_A_METRIC if has_metric else [])
    identity = {name: flags[name] for name in names}
    identity["use_peft"], identity[NO_LORA] = bool(flags["use_peft"]), flags["use_peft"] is False
    identity["shots_file"] = flags["shots_file"] and _contents(Path(flags["shots_file"]).expanduser())
    identity["index"] = flags["index"]
    identity["teacher"] = [*map(_teacher, flags["teacher"]), flags["teacher_weight"]] if flags["teacher"] else None
    identity["vat_scale"] = (flags["vat_scale"] or RELATIVE) if flags["vat_eps"] else None
    if flags["model_name_or_path"] and Path(flags["model_name_or_path"]).is_dir():
        identity["model files"] = _stamp(model_files(Path(flags["model_name_or_path"])))
    if flags["index"]:
        identity["index files"] = _stamp(visible_files(Path(flags["index"]).expanduser()))
    return identity | {"number of processes": processes}


def changes(before: Identity, now: Identity) -> list[str]:
    """The names under which two identities differ. One that `before` lacks is newer than that run, and is no change."""
    return sorted(name for name in before.keys() & now.keys() if before[name] != now[name])


def _teacher(name: str) -> str:
    if Path(name).is_file():
        return _contents(Path(name))
    return f"{name} {_stamp(model_files(Path(name)))}" if Path(name).is_dir() else name


def _contents(path: Path) -> str:
    """A digest of a file, or of a folder's files. Reading the questions will report one that is missing."""
    files = [path] if path.is_file() else visible_files(path) if path.is_dir() else []
    return fingerprint(hashlib.sha256(file.read_bytes()).hexdigest() for file in files)


def _stamp(files: list[Path]) -> str:
    return fingerprint((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files)
