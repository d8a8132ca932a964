"""Finding checkpoints, and telling whether one is whole."""

import json
import logging
import re
import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path

from safetensors import SafetensorError, safe_open

logger = logging.getLogger(__name__)

#: Written last.
STATE_FILE = "trainer_state.json"
_NAME = re.compile(r"checkpoint-(\d+)")


def checkpoints(folder: Path) -> list[Path]:
    """The checkpoints in `folder`, the latest first."""
    steps = {path: int(match[1]) for path in folder.glob("checkpoint-*") if (match := _NAME.fullmatch(path.name))}
    return sorted(steps, key=steps.__getitem__, reverse=True)


def last_written(folder: Path) -> Path | None:
    """The latest checkpoint in `folder` that was written to its end."""
    return next((path for path in checkpoints(folder) if (path / STATE_FILE).exists()), None)


def checkpoint_files(folder: Path) -> list[Path]:
    return [file for checkpoint in checkpoints(folder) for file in sorted(checkpoint.rglob("*")) if file.is_file()]


def find_flaw(checkpoint: Path, needed: Sequence[str]) -> str | None:
    """Why training cannot go on from `checkpoint`, if it cannot. Each pattern in `needed` must match a sound file."""
    if not checkpoint.is_dir():
        return "there is no such folder"
    for pattern in [STATE_FILE, *needed]:
        files = list(checkpoint.glob(pattern))
        if not files:
            hint = ", as after --save_only_model" if pattern.startswith("optimizer") else ""
            return f"it lacks {pattern}{hint}"
        for file in files:
            if not _is_sound(file):
                return f"its {file.name} is damaged"
    return None


def last_whole_checkpoint(folder: Path, needed: Sequence[str]) -> Path | None:
    """The latest checkpoint that training can go on from. Says why each later one is passed over."""
    for checkpoint in checkpoints(folder):
        flaw = find_flaw(checkpoint, needed)
        if flaw is None:
            return checkpoint
        logger.warning("Cannot resume from %s: %s.", checkpoint, flaw)
    if checkpoints(folder):
        logger.warning("No checkpoint in %s is whole, so training starts again from step 0.", folder)
    return None


def remove_cut_short(folder: Path) -> None:
    """Remove the checkpoints whose writing never ended."""
    for checkpoint in checkpoints(folder):
        if not _is_sound(checkpoint / STATE_FILE):
            logger.warning("Removing %s, which was cut short.", checkpoint)
            shutil.rmtree(checkpoint)


def _is_sound(file: Path) -> bool:
    """Whether a file opens. Each of these formats shows if its end is missing."""
    if file.suffix in (".pt", ".pth", ".bin"):
        return zipfile.is_zipfile(file)
    try:
        if file.suffix == ".json":
            json.loads(file.read_text(encoding="utf-8"))
        elif file.suffix == ".safetensors":
            safe_open(file, "numpy")
    except (OSError, ValueError, SafetensorError):
        return False
    return True
