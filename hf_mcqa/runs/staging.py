"""A run writes into a folder of its own, inside --output_dir. Once all is whole, it takes the old run's place."""

import logging
import shutil
from collections.abc import Collection
from contextlib import suppress
from itertools import count
from pathlib import Path

from hf_mcqa.data.writing import move_over
from hf_mcqa.runs.learning_curve import CURVE_FILES
from hf_mcqa.runs.record import RUN_FILE, RunRecord

logger = logging.getLogger(__name__)

_PREFIX = ".unfinished-"
# No program looks these up by name, so where a user's file has that name, ours takes another.
_DOCUMENTS = (
    "README.md",
    "report.md",
    "report.png",
    "labelled_examples.jsonl",
    "unlabeled_predictions.csv",
    *CURVE_FILES,
)


def staging_folders(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"{_PREFIX}*"))


def new_staging_folder(folder: Path) -> Path:
    return next(path for number in count(1) if not (path := folder / f"{_PREFIX}{number}").exists())


def rename_clashing_documents(staging: Path, replaceable: Collection[str]) -> None:
    """Give another name to each staged document whose place is taken by a file that is not `replaceable`."""
    for name in _DOCUMENTS:
        target = staging.parent / name
        if (staging / name).exists() and target.exists() and name not in replaceable:
            other = _free_name(target, replaceable)
            logger.warning("%s is not the run's own, so it stays. The run's is %s.", target, other.name)
            (staging / name).replace(staging / other.name)


def move_into_place(staging: Path, record: RunRecord, replaceable: Collection[str]) -> None:
    """Remove the old run's `replaceable` files, and move the staged ones in. If cut short, it can be called again."""
    folder = staging.parent
    for name in replaceable:
        is_in_place = name in record.files and not (staging / name).exists()
        is_replaced_below = name in record.files and "/" not in name
        if name != RUN_FILE and not (is_in_place or is_replaced_below):
            _remove(folder / name, folder)
    # The record goes last: while it is staged, the move is known to be incomplete.
    for entry in sorted(staging.iterdir(), key=lambda entry: entry.name == RUN_FILE):
        target = folder / entry.name
        if target.exists() and entry.name not in replaceable:
            aside = target.rename(_free_name(target))
            logger.warning("%s is not the run's own, and was in the way. It is now %s.", target, aside.name)
        move_over(entry, target)
    shutil.rmtree(staging)


def _remove(file: Path, top: Path) -> None:
    """Remove a file, and the folders below `top` that this leaves empty."""
    file.unlink(missing_ok=True)
    with suppress(OSError):
        for parent in file.relative_to(top).parents[:-1]:
            (top / parent).rmdir()


def _free_name(path: Path, replaceable: Collection[str] = ()) -> Path:
    """README.1.md for README.md, or the first such name that is free."""
    candidates = (path.with_name(f"{path.stem}.{number}{path.suffix}") for number in count(1))
    return next(candidate for candidate in candidates if not candidate.exists() or candidate.name in replaceable)
