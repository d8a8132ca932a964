"""`hf-mcqa study`: every setting with every seed. Each run has its own folder, so the study resumes as runs do."""

import gc
import logging
import os
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from hf_mcqa.data import ReadOptions
from hf_mcqa.data.store import fingerprint
from hf_mcqa.data.writing import check_apart, write_text
from hf_mcqa.errors import Interrupted, SettingsError, TrainingError
from hf_mcqa.options import as_words
from hf_mcqa.runs.checkpoints import last_written
from hf_mcqa.runs.model_folder import remove_weights
from hf_mcqa.study.comparison import compare
from hf_mcqa.study.plan import Plan, read_plan
from hf_mcqa.study.report import check_report_files, write_report
from hf_mcqa.study.runs import Run, find_runs
from hf_mcqa.tasks.defaults import model_to_train
from hf_mcqa.tasks.options import ModelOptions

if TYPE_CHECKING:
    from hf_mcqa.training import MultipleChoiceArguments
    from hf_mcqa.training.data import RunData

logger = logging.getLogger(__name__)

_DATA_FLAGS = [
    *"train_file validation_file test_file unlabeled_file dataset_name dataset_config_name".split(),
    *"validation_split data_seed max_train_samples max_eval_samples do_predict".split(),
    *("model_name_or_path", "teacher"),  # questions that they were trained on are not held out
    *(field.name for field in fields(ReadOptions)),
]
_LAUNCHER_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")


def run_study(
    path: str | os.PathLike[str],
    output_dir: str | None = None,
    overrides: Sequence[str] = (),
    seeds: int | None = None,
    keep_weights: bool = False,
) -> dict[str, Any] | None:
    """Run the study in a file and return its report. `overrides` are command-line flags for every run, and `seeds`
    is a number in place of the file's. A run keeps its answers; its weights only with `keep_weights`.

    Under `accelerate launch`, each process takes whole runs on its own device, and only the first returns the report.
    """
    if seeds is not None and seeds < 1:
        raise SettingsError("--seeds must be at least 1.")
    plan = read_plan(Path(path), output_dir, seeds)
    is_first = _leave_launcher()

    from hf_mcqa.training import MultipleChoiceArguments, run_training
    from hf_mcqa.training.data import input_paths, load_run_data
    from hf_mcqa.training.run import folder_for

    prepared, data_sets = {}, {}
    for name, flags in plan.settings.items():
        try:
            # A collapsed run trains on: its score belongs in the statistics.
            args = MultipleChoiceArguments.from_words([*as_words({"stop_on_collapse": False} | flags), *overrides])
        except SettingsError as error:
            raise SettingsError(f"{path}, setting {name}: {error}") from None
        key = fingerprint(getattr(args, flag) for flag in _DATA_FLAGS)
        if key not in data_sets:
            data_sets[key] = load_run_data(args)
        prepared[name] = args, data_sets[key]
    held = {fingerprint(data.validation) if data.validation else None for data in data_sets.values()}
    if len(held) > 1 or None in held:
        raise SettingsError(f"{path}: every setting must be scored on the same validation questions.")

    jobs = [(name, seed) for seed in plan.seeds for name in plan.settings]
    check_report_files(plan.output_dir)
    # Runs that leave the layout to the default must all have the same one, even if some were made by another release.
    forerunners: dict[ModelOptions, Path] = {}
    for name, seed in jobs:
        args, data = prepared[name]
        check_apart(plan.output_dir, input_paths(args))
        planned = folder_for(args.changed(seed=seed, output_dir=str(plan.folder(name, seed))), data.identity)
        if not (args.overwrite or planned.is_finished()) and (obstacle := planned.obstacle()):
            raise SettingsError(
                f"{planned.path} holds {obstacle}. --overwrite trains again the runs that have changed, and no others."
            )
        if planned.is_finished():
            forerunners.setdefault(ModelOptions.pick(args), planned.path)
        elif not planned.obstacle() and (checkpoint := last_written(planned.path)):
            forerunners.setdefault(ModelOptions.pick(args), checkpoint)
    for number, (name, seed) in enumerate(jobs, 1):
        folder, (args, data) = plan.folder(name, seed), prepared[name]
        try:
            with _lock(folder, timeout=0):
                logger.info("Run %d of %d: %s, seed %d.", number, len(jobs), name, seed)
                _failure_file(folder).unlink(missing_ok=True)
                try:
                    like = forerunners.get(ModelOptions.pick(args))
                    own_args = args.changed(seed=seed, output_dir=str(folder))
                    is_new = not folder_for(own_args, data.identity).is_finished()
                    run_training(own_args, data, reuse_finished=True, like=like)
                    if is_new and not keep_weights:
                        remove_weights(folder)
                except Interrupted:
                    raise
                except Exception as error:  # whatever it was, the other runs are still worth having
                    logger.error("It failed: %s", error)
                    write_text(_failure_file(folder), f"{name}, seed {seed}: {error}")
        except Timeout:
            continue  # another process has it
        gc.collect()
    return _report(plan, _about(*next(iter(prepared.values())))) if is_first else None


def _about(args: "MultipleChoiceArguments", data: "RunData") -> dict[str, str]:
    """The baseline's model and data, in words."""
    training = ", ".join(map(str, args.options.train_files)) or args.dataset_name or "the packaged sample"
    return {
        "model": args.model_name_or_path or model_to_train(data.train or (), args.options),
        "training data": f"{len(data.train or ()):,} questions of {training}",
        "validation data": str(args.validation_file or args.dataset_name or f"other questions of {training}"),
    }


def _report(plan: Plan, about: dict[str, str]) -> dict[str, Any]:
    groups: dict[str, list[Run]] = {name: [] for name in plan.settings}
    failures = []
    for name, runs in groups.items():
        for folder in (plan.folder(name, seed) for seed in plan.seeds):
            with _lock(folder, timeout=-1):
                if _failure_file(folder).exists():
                    failures.append(_failure_file(folder).read_text(encoding="utf-8"))
                else:
                    runs += find_runs(folder, "eval")
    if not any(groups.values()):
        raise TrainingError(f"Every run failed. The first: {failures[0]}")
    report = compare(groups, failures, about)
    write_report(plan.output_dir, report, groups)
    logger.info("The report is %s, with its table and figures beside it.", plan.output_dir / "report.html")
    return report


def _lock(folder: Path, timeout: int) -> FileLock:
    return FileLock(folder.with_name(f".{folder.name}.lock"), timeout=timeout)


def _failure_file(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.failed.txt")


def _leave_launcher() -> bool:
    """Keep this process's GPU, and hide its peers, or Trainer would share each run with them. True for the first."""
    rank, local_rank = int(os.environ.get("RANK", -1)), int(os.environ.get("LOCAL_RANK", -1))
    for name in _LAUNCHER_VARIABLES:
        os.environ.pop(name, None)
    if local_rank >= 0:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        os.environ["CUDA_VISIBLE_DEVICES"] = visible[local_rank % len(visible)] or str(local_rank)
    return rank <= 0
