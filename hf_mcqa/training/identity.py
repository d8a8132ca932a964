"""What a run's result depends on, and so what must be unchanged for it to resume."""

from pathlib import Path
from typing import Any

from hf_mcqa.data.rows import visible_files
from hf_mcqa.data.store import fingerprint
from hf_mcqa.modeling.saving import MODEL_FILES

# These change how a run is watched or stored. Files count by their contents, not their names.
_INCIDENTAL = (
    *("output_dir", "overwrite", "resume_from_checkpoint", "do_", "run_name", "project", "report_to", "trackio_"),
    *("log", "disable_tqdm", "save_", "hub_", "push_to_hub", "local_rank", "skip_memory", "stop_on_collapse"),
    *("dataloader_num", "dataloader_p", "per_device_eval", "activation_checkpointing", "gradient_checkpointing"),
    *("train_file", "validation_file", "test_file", "unlabeled_file"),
)


def settings_identity(args: Any) -> dict[str, Any]:
    identity = {name: value for name, value in args.to_dict().items() if not name.startswith(_INCIDENTAL)}
    if (model := Path(args.model_name_or_path or "/missing")).is_dir():
        identity["model files"] = _stamp([file for pattern in MODEL_FILES for file in sorted(model.glob(pattern))])
    if args.index:
        identity["index files"] = _stamp(visible_files(Path(args.index)))
    return identity | {"number of processes": args.world_size}


def _stamp(files: list[Path]) -> str:
    return fingerprint((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files)
