"""`hf-mcqa train`: read, train, evaluate and save, safely."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from hf_mcqa.data import QuestionSet
from hf_mcqa.data.splits import without_held_out
from hf_mcqa.data.writing import as_paths, check_apart
from hf_mcqa.errors import SettingsError
from hf_mcqa.runs.answers import read_results
from hf_mcqa.runs.folder import RunFolder, Workplace
from hf_mcqa.runs.identity import Identity
from hf_mcqa.runs.record import read_run
from hf_mcqa.training.arguments import MultipleChoiceArguments
from hf_mcqa.training.data import RunData, input_paths, load_run_data
from hf_mcqa.training.health import Collapsed
from hf_mcqa.training.outputs import train_and_score
from hf_mcqa.training.processes import on_main_process
from hf_mcqa.training.publishing import open_repository
from hf_mcqa.training.trainer import MultipleChoiceTrainer

#: Fills a workplace, and returns the run's metrics. Its arguments' `output_dir` is where checkpoints go.
Work = Callable[[MultipleChoiceArguments, Workplace], dict[str, Any]]


class RunResult(NamedTuple):
    output_dir: Path
    metrics: dict[str, Any]


def run_training(
    args: MultipleChoiceArguments, data: RunData | None = None, reuse_finished: bool = False, like: Path | None = None
) -> RunResult:
    """Run what `args` describe, or resume it. `data` stands in for the files they name. What they leave to the
    defaults is `like` in that run's folder."""
    data = data or load_run_data(args)

    def work(args: MultipleChoiceArguments, place: Workplace) -> dict[str, Any]:
        unlabeled = data.unlabeled
        if isinstance(unlabeled, QuestionSet):
            unlabeled = without_held_out(unlabeled, [data.test], data.train)
        trains = data.train or (args.teacher and unlabeled)
        trainer = MultipleChoiceTrainer(
            args=args,
            train_dataset=data.train,
            eval_dataset=data.validation if trains else data.validation or data.test,
            unlabeled_dataset=unlabeled,
        )
        trainer.follow(like)
        return train_and_score(trainer, place, replace(data, train=trainer.train_dataset))

    return run_in_folder(args, data.identity, work, reuse_finished)


def folder_for(args: MultipleChoiceArguments, identity: Identity) -> RunFolder:
    """The folder of the run that `args` describe, on the data that `identity` describes."""
    given = Path(args.output_dir) if args.output_dir_was_given else None
    start = _starting_checkpoint(args, given)
    is_foreign = start and not (given and given.resolve() in (start.resolve(), start.resolve().parent))
    identity = args.identity() | {"task": None} | identity
    identity["starting checkpoint"] = str(start) if is_foreign else None
    folder = RunFolder(given, identity, input_paths(args) + as_paths([args.model_name_or_path]), start)
    check_apart(folder.path, input_paths(args))
    if args.model_name_or_path and Path(args.model_name_or_path).resolve() == folder.path.resolve():
        raise SettingsError("--output_dir must not be the folder of the model that the run starts from.")
    return folder


def run_in_folder(
    args: MultipleChoiceArguments, identity: Identity, work: Work, reuse_finished: bool = False
) -> RunResult:
    """Claim the output folder, let `work` fill it, record its metrics, and push it. With `reuse_finished`, this very
    run is not done again, even under --overwrite."""
    if args.prediction_loss_only:
        raise SettingsError("--prediction_loss_only is not supported by a command: a run saves its answers.")
    args = args.with_output_dir(on_main_process(args, lambda: folder_for(args, identity).path))
    folder = folder_for(args, identity)
    may_reuse = reuse_finished or (args.push_to_hub and not args.overwrite)
    if not (may_reuse and on_main_process(args, folder.is_finished)):
        try:
            place = on_main_process(args, lambda: folder.claim(args.overwrite))
            if args.push_to_hub:  # a login that cannot write must not wait for the end of training
                args.hub_model_id = on_main_process(args, lambda: open_repository(args).name)
            metrics = work(args.with_output_dir(place.checkpoints), place)
            on_main_process(args, lambda: folder.finish(metrics, keep_checkpoints=args.save_total_limit != 1))
        except Collapsed as error:
            raise Collapsed(f"{error} Its model is kept in {on_main_process(args, folder.keep_collapsed)}.") from None
        finally:
            folder.release()
    if args.push_to_hub:
        on_main_process(args, lambda: _push(args, folder.path))
    return RunResult(folder.path, read_results(folder.path) if args.process_index == 0 else {})


def _starting_checkpoint(args: MultipleChoiceArguments, folder: Path | None) -> Path | None:
    """What --resume_from_checkpoint names. `folder` itself stands for its latest checkpoint."""
    wanted = str(args.resume_from_checkpoint or False)
    if wanted.lower() == "false":
        return None
    start = folder if wanted.lower() == "true" else Path(wanted).expanduser()
    if start is None or not start.is_dir():
        raise SettingsError(f"--resume_from_checkpoint: there is no folder {start or 'to look in; name --output_dir'}.")
    return start


def _push(args: MultipleChoiceArguments, folder: Path) -> None:
    record = read_run(folder)
    assert record
    open_repository(args).upload(folder, "End of training", only=record.files)
