"""A run's folder: the same command resumes it, and nothing in it is replaced unasked or before its time."""

import json
import logging
import shutil
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from hf_mcqa.data.rows import visible_files
from hf_mcqa.data.writing import write_json
from hf_mcqa.errors import SettingsError
from hf_mcqa.runs import staging
from hf_mcqa.runs.answers import RESULTS_FILE
from hf_mcqa.runs.checkpoints import checkpoint_files, checkpoints, remove_cut_short
from hf_mcqa.runs.identity import LENGTH, Identity, changes
from hf_mcqa.runs.model_folder import model_files
from hf_mcqa.runs.record import RUN_FILE, RunRecord, Status, read_run, stamps

logger = logging.getLogger(__name__)

DEFAULT_PARENT = Path("runs")
_LOCK_FILE = ".lock"


class Workplace(NamedTuple):
    """Where a run writes until it is finished."""

    #: --output_dir, which gets the outputs in the end.
    destination: Path
    outputs: Path
    #: --output_dir itself, unless that holds another run or another program's checkpoints.
    checkpoints: Path
    #: The checkpoint to start from, if the run has none of its own yet.
    start: Path | None


class RunFolder:
    """`identity` is everything that the result depends on, and `inputs` are never removed. `start` is a checkpoint to
    go on from, or `path` for its latest. With no `path`, the run gets the next free runs/run-N."""

    def __init__(
        self, path: str | Path | None, identity: Identity, inputs: Iterable[Path] = (), start: Path | None = None
    ) -> None:
        self.identity = json.loads(json.dumps(identity, default=str))
        self.path = Path(path) if path else next(filter(self._is_open, (DEFAULT_PARENT / f"run-{n}" for n in count(1))))
        self.inputs = [path.resolve() for path in inputs]
        self.start = start
        self._lock = FileLock(self.path / _LOCK_FILE, timeout=0)
        self._place: Workplace | None = None

    def is_finished(self) -> bool:
        """Whether this very run is already there."""
        record = self._own_record(self.path)
        return record is not None and record.status == "finished"

    def obstacle(self) -> str | None:
        """What is in the folder that this run may replace only under --overwrite."""
        record, contents = read_run(self.path), _contents(self.path)
        if not contents or self._own_staging_folder():
            return None
        if record is None:
            return f"other files, such as {contents[0]}"
        changed = changes(record.identity, self.identity)
        if not changed:
            return "a finished run" if record.status == "finished" else None
        if contents == [RUN_FILE] or (self._goes_on_from_here() and LENGTH.issuperset(changed)):
            return None
        kind = "an unfinished" if record.status == "started" else f"a {record.status}"
        return f"{kind} run with a different {', '.join(changed)}"

    def claim(self, overwrite: bool) -> Workplace:
        """Check that the run may start or resume here, and make room for it. Nothing is removed before `finish`."""
        if self.path.exists() and not self.path.is_dir():
            raise SettingsError(f"--output_dir {self.path} is a file.")
        try:
            self._lock.acquire()
        except Timeout:
            raise SettingsError(f"Another run is writing to {self.path}.") from None
        except OSError as error:
            raise SettingsError(f"Cannot write to --output_dir {self.path}: {error.strerror}.") from None
        self._complete_earlier_move()
        if not overwrite and (obstacle := self.obstacle()):
            raise SettingsError(f"{self.path} holds {obstacle}. {self._advice()}")

        outputs = self._own_staging_folder() or staging.new_staging_folder(self.path)
        home = self.path if self._can_hold_checkpoints() and not checkpoints(outputs) else outputs
        self._place = Workplace(self.path, outputs, home, None if checkpoints(outputs) else self._starting_checkpoint())
        RunRecord("started", self.identity).write(outputs)
        if home == self.path and not self._own_record(home):
            RunRecord("started", self.identity).write(home)
        remove_cut_short(home)
        return self._place

    def finish(self, metrics: dict[str, Any], keep_checkpoints: bool) -> None:
        assert self._place
        write_json(self._place.outputs / RESULTS_FILE, metrics)
        self._replace_old_run("finished", keep_checkpoints)

    def keep_collapsed(self) -> Path:
        """Keep a collapsed run's model and checkpoints, though never in a finished run's place. Returns its folder."""
        assert self._place
        old = read_run(self.path)
        if old and old.status == "finished":
            return self._place.outputs
        self._replace_old_run("collapsed", keep_checkpoints=True)
        return self.path

    def release(self) -> None:
        """Let other runs use the folder. A run that failed before it had anything worth keeping leaves no trace."""
        if not self._lock.is_locked:
            return
        if self._place and self._place.outputs.exists():
            outputs = self._place.outputs
            if model_files(outputs):
                logger.warning("This run's model is in %s.", outputs)
            elif not checkpoints(outputs):
                shutil.rmtree(outputs)
            if _contents(self.path) == [RUN_FILE] and not outputs.exists() and self._own_record(self.path):
                (self.path / RUN_FILE).unlink()
        self._lock.release()
        (self.path / _LOCK_FILE).unlink(missing_ok=True)
        if not any(self.path.iterdir()):
            self.path.rmdir()

    def _replace_old_run(self, status: Status, keep_checkpoints: bool) -> None:
        assert self._place
        outputs, replaceable = self._place.outputs, self._replaceable()
        staging.rename_clashing_documents(outputs, replaceable)
        files = stamps((file for file in visible_files(outputs) if file != outputs / RUN_FILE), outputs)
        if not keep_checkpoints:
            dropped = stamps(checkpoint_files(outputs), outputs)
            files = {name: stamp for name, stamp in files.items() if name not in dropped}
        # Those that it wrote here, or that it went on from, are this run's too.
        used_here = self.path in (self._place.checkpoints, self._place.start and self._place.start.parent)
        if self._goes_on_from_here() or (keep_checkpoints and used_here):
            earlier = stamps(checkpoint_files(self.path), self.path)
            files = {name: stamp for name, stamp in earlier.items() if name in replaceable} | files
        RunRecord(status, self.identity, files).write(outputs)
        self._complete_earlier_move()
        for other in staging.staging_folders(self.path):
            if read_run(other) and not any(path.is_relative_to(other.resolve()) for path in self.inputs):
                shutil.rmtree(other)

    def _complete_earlier_move(self) -> None:
        """Move into place a run that is whole, even if it was killed in the middle of that move."""
        for folder in staging.staging_folders(self.path):
            record = read_run(folder)
            if record and record.status != "started":
                for checkpoint in checkpoints(folder):
                    if not any(name.startswith(f"{checkpoint.name}/") for name in record.files):
                        shutil.rmtree(checkpoint)
                staging.move_into_place(folder, record, self._replaceable())

    def _replaceable(self) -> set[str]:
        """The files that the run in the folder recorded as its own, and that this run does not read."""
        old = read_run(self.path)
        if old is None:
            return set()
        own = old.own_files(self.path) | {RUN_FILE}
        return {name for name in own if not any((self.path / name).resolve().is_relative_to(i) for i in self.inputs)}

    def _can_hold_checkpoints(self) -> bool:
        """Whether every checkpoint in the folder is this run's, so that Trainer may remove any."""
        record = read_run(self.path)
        if record is None:
            return not (self.path / RUN_FILE).exists() and not any(self.path.glob("checkpoint-*"))
        is_same = not changes(record.identity, self.identity)
        return record.status == "started" and (is_same or _contents(self.path) == [RUN_FILE])

    def _starting_checkpoint(self) -> Path | None:
        record = self._own_record(self.path)
        if self.start is None and record and record.status == "collapsed":
            return next(iter(checkpoints(self.path)), None)
        if self.start and self.start.resolve() == self.path.resolve():
            if not checkpoints(self.path):
                raise SettingsError(f"--resume_from_checkpoint: {self.path} holds no checkpoint.")
            return checkpoints(self.path)[0]
        return self.start

    def _goes_on_from_here(self) -> bool:
        return self.start is not None and self.path.resolve() in (self.start.resolve(), self.start.resolve().parent)

    def _advice(self) -> str:
        advice = "Choose another --output_dir, or pass --overwrite to replace it."
        record = read_run(self.path)
        changed = changes(record.identity, self.identity) if record else []
        if not changed or not LENGTH.issuperset(changed):
            return advice
        if checkpoints(self.path):
            return "To train it for longer, add --resume_from_checkpoint. To start afresh, choose another --output_dir."
        return f"It kept no checkpoint; to train its model further, name it as --model_name_or_path. {advice}"

    def _own_record(self, folder: Path) -> RunRecord | None:
        record = read_run(folder)
        return record if record and not changes(record.identity, self.identity) else None

    def _own_staging_folder(self) -> Path | None:
        return next(filter(self._own_record, staging.staging_folders(self.path)), None)

    def _is_open(self, path: Path) -> bool:
        record = self._own_record(path)
        return not path.exists() or (record is not None and record.status == "started")


def _contents(folder: Path) -> list[str]:
    ours = {_LOCK_FILE, ".DS_Store", *(path.name for path in staging.staging_folders(folder))}
    return sorted(path.name for path in folder.glob("*") if path.name not in ours)
