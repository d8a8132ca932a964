"""run.json: how far a run has come, what its result depends on, and which files are its own."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from hf_mcqa.data.settings_files import check_format
from hf_mcqa.data.writing import write_json
from hf_mcqa.runs.card import CARD_FILE, is_our_card
from hf_mcqa.runs.checkpoints import checkpoint_files
from hf_mcqa.runs.identity import LATER_FLAGS, Identity
from hf_mcqa.runs.model_folder import model_files

FORMAT = 2
RUN_FILE = "run.json"
Status = Literal["started", "collapsed", "finished"]
_STAMPED_BYTES = 1 << 20


@dataclass(frozen=True)
class RunRecord:
    status: Status
    identity: Identity
    #: A stamp of each file that the run wrote, by its path in the folder.
    files: dict[str, str] = field(default_factory=dict)

    def own_files(self, folder: Path) -> set[str]:
        """The files that are still as the run wrote them. One that was edited since is the user's."""
        own = {name for name, then in self.files.items() if (folder / name).is_file() and _stamp(folder / name) == then}
        if self.status == "started":  # it is still writing checkpoints
            own.update(_name(file, folder) for file in checkpoint_files(folder))
        return own

    def write(self, folder: Path) -> None:
        write_json(folder / RUN_FILE, {"format": FORMAT} | asdict(self))


def read_run(folder: Path) -> RunRecord | None:
    """The record in `folder`; None if there is none, or if its run.json is some other program's."""
    try:
        stored = json.loads((folder / RUN_FILE).read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return None
    if not isinstance(stored, dict) or not {"format", "status", "identity"} <= stored.keys():
        return None
    check_format(stored["format"], FORMAT, folder)
    if stored["format"] == 1:
        return _from_format_1(stored, folder)
    # A folder may come from anyone, and what it lists may be removed.
    files = {name: stamp for name, stamp in stored["files"].items() if _is_inside(folder / name, folder)}
    return RunRecord(stored["status"], dict.fromkeys(LATER_FLAGS) | stored["identity"], files)


def stamps(files: Iterable[Path], folder: Path) -> dict[str, str]:
    return {_name(file, folder): _stamp(file) for file in files}


def _name(file: Path, folder: Path) -> str:
    return file.relative_to(folder).as_posix()


def _is_inside(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())


def _stamp(file: Path) -> str:
    """A file's size and a digest of its start. Unlike its date, they survive a copy."""
    with file.open("rb") as stream:
        return f"{file.stat().st_size}:{hashlib.sha256(stream.read(_STAMPED_BYTES)).hexdigest()[:16]}"


def _from_format_1(stored: dict[str, Any], folder: Path) -> RunRecord:
    """Migrate a record of format 1. It left out the data that a run lacked, and its files are known only by name."""
    absent = dict.fromkeys(["train data", "validation data", "test data", "unlabeled data", "task", *LATER_FLAGS])
    identity = absent | stored["identity"]
    names = ["all_results.json", "eval_predictions.jsonl", "test_predictions.jsonl"]
    if identity["task"]:
        names += ["labelled_examples.jsonl", "unlabeled_predictions.csv", "report.md", "report.png"]
    files = [*model_files(folder), *checkpoint_files(folder), *(folder / name for name in names)]
    finished_at = (folder / RUN_FILE).stat().st_mtime
    if is_our_card(folder / CARD_FILE) and (folder / CARD_FILE).stat().st_mtime <= finished_at:
        files.append(folder / CARD_FILE)
    return RunRecord(stored["status"], identity, stamps(filter(Path.is_file, files), folder))
