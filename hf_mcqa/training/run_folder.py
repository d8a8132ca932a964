"""A run's folder: the same command resumes it, and nothing in it is replaced unasked."""

import json
import logging
import shutil
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from hf_mcqa.data.settings_files import check_format
from hf_mcqa.data.writing import write_json
from hf_mcqa.errors import SettingsError
from hf_mcqa.inference.results import RESULTS_FILE
from hf_mcqa.modeling.saving import MODEL_FILES

logger = logging.getLogger(__name__)

FORMAT = 1
RUN_FILE = "run.json"
DEFAULT_PARENT = Path("runs")
_LOCK_FILE = ".lock"
_CHECKPOINTS = "checkpoint-[0-9]*"
_OUR_FILES = [
    *MODEL_FILES,
    *(RUN_FILE, RESULTS_FILE, "README.md", _CHECKPOINTS, "eval_predictions.jsonl", "test_predictions.jsonl"),
    *("labelled_examples.jsonl", "unlabeled_predictions.csv", "report.md", "report.png"),
]


def read_run(folder: Path) -> dict[str, Any] | None:
    """A folder's run.json: `status` (started or finished), and the `identity` of its settings and data."""
    try:
        record = json.loads((folder / RUN_FILE).read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return None
    if not isinstance(record, dict) or not {"format", "status", "identity"} <= record.keys():
        return None
    check_format(record["format"], FORMAT, folder)
    return record


class RunFolder:
    """`identity` is everything that the result depends on. With no `path`, the run gets the next free runs/run-N."""

    def __init__(self, path: str | Path | None, identity: dict[str, Any]) -> None:
        self.identity = json.loads(json.dumps(identity, default=str))
        self.path = Path(path) if path else next(filter(self._is_open, (DEFAULT_PARENT / f"run-{n}" for n in count(1))))
        self._lock = FileLock(self.path / _LOCK_FILE, timeout=0)

    def is_finished(self) -> bool:
        """Whether this very run is already there."""
        record = read_run(self.path)
        return record is not None and record["status"] == "finished" and record["identity"] == self.identity

    def claim(self, overwrite: bool) -> None:
        """Check that the run may start or resume here. Nothing is removed before `begin`."""
        if self.path.exists() and not self.path.is_dir():
            raise SettingsError(f"--output_dir {self.path} is a file.")
        record = read_run(self.path)
        advice = "Choose another --output_dir, or pass --overwrite."
        if overwrite or not _contents(self.path):
            pass
        elif record is None:
            raise SettingsError(f"{self.path} holds other files, such as {_contents(self.path)[0]}. {advice}")
        elif record["status"] == "finished":
            raise SettingsError(f"{self.path} holds a finished run. {advice}")
        elif (changed := self._changes(record)) and _contents(self.path) != [RUN_FILE]:
            raise SettingsError(f"{self.path} holds an unfinished run with a different {', '.join(changed)}. {advice}")
        try:
            self._lock.acquire()
        except Timeout:
            raise SettingsError(f"Another run is writing to {self.path}.") from None
        except OSError as error:
            raise SettingsError(f"Cannot write to --output_dir {self.path}: {error.strerror}.") from None

    def begin(self, overwrite: bool) -> None:
        """Called once the data and the model have passed every check, so a typo never costs the run before."""
        # This very run, unfinished, is resumed even under --overwrite, as when a scheduler repeats the command.
        if overwrite and not self._is_open(self.path):
            # Without a run.json the files are the user's; only checkpoints must go, or they would be resumed.
            patterns = _OUR_FILES if read_run(self.path) else [_CHECKPOINTS]
            for path in [path for pattern in patterns for path in self.path.glob(pattern)]:
                shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        self._write("started")

    def last_checkpoint(self) -> Path | None:
        """The newest whole checkpoint. Newer ones that were cut short are removed."""
        for checkpoint in self._checkpoints():
            try:  # written last
                json.loads((checkpoint / "trainer_state.json").read_text(encoding="utf-8"))
                if any(checkpoint.glob("optimizer*")):
                    return checkpoint
            except (OSError, ValueError):
                logger.warning("Removing %s, which was cut short.", checkpoint)
                shutil.rmtree(checkpoint)
        return None

    def finish(self, metrics: dict[str, Any], keep_checkpoints: bool) -> None:
        write_json(self.path / RESULTS_FILE, metrics)
        self._write("finished")
        for checkpoint in () if keep_checkpoints else self._checkpoints():
            shutil.rmtree(checkpoint)

    def release(self) -> None:
        if self._lock.is_locked:
            self._lock.release()
            (self.path / _LOCK_FILE).unlink(missing_ok=True)
            if not any(self.path.iterdir()):
                self.path.rmdir()

    def _checkpoints(self) -> list[Path]:
        found = {path: path.name.removeprefix("checkpoint-") for path in self.path.glob("checkpoint-*")}
        return sorted((path for path in found if found[path].isdecimal()), key=lambda path: -int(found[path]))

    def _is_open(self, path: Path) -> bool:
        record = read_run(path)
        return not path.exists() or bool(record and record["status"] == "started" and not self._changes(record))

    def _changes(self, record: dict[str, Any]) -> list[str]:
        before = record["identity"]
        return sorted(name for name in before.keys() | self.identity if before.get(name) != self.identity.get(name))

    def _write(self, status: str) -> None:
        write_json(self.path / RUN_FILE, {"format": FORMAT, "status": status, "identity": self.identity})


def _contents(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.glob("*") if path.name not in (_LOCK_FILE, ".DS_Store"))
