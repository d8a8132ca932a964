"""A run's learning curve, as a table and as a picture."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from hf_mcqa.data.writing import replacing, write_table

CURVE_FILES = ("learning_curve.csv", "learning_curve.png")
_COLUMNS = ("epoch", "loss", "eval_loss", "eval_accuracy")


def write_learning_curve(folder: Path, logs: Iterable[Mapping[str, Any]], chance: float | None) -> None:
    """`logs` are Trainer's entries, each with its step."""
    steps: dict[int, dict[str, float]] = {}
    for entry in logs:
        steps.setdefault(entry["step"], {}).update({name: entry[name] for name in _COLUMNS if name in entry})
    steps = {step: steps[step] for step in sorted(steps) if steps[step].keys() - {"epoch"}}
    table, picture = (folder / name for name in CURVE_FILES)
    rows = [[step, *(f"{row[n]:.6g}" if n in row else "" for n in _COLUMNS)] for step, row in steps.items()]
    write_table(table, [["step", *_COLUMNS], *rows], for_excel=False)
    _plot(picture, steps, chance)


def _plot(path: Path, steps: dict[int, dict[str, float]], chance: float | None) -> None:
    from matplotlib.figure import Figure

    def points(name: str, scale: float = 1) -> tuple[list[int], list[float]]:
        known = [step for step, row in steps.items() if name in row]
        return known, [scale * steps[step][name] for step in known]

    has_accuracy = any("eval_accuracy" in row for row in steps.values())
    figure = Figure(figsize=(9 if has_accuracy else 5, 3.5))
    figure.subplots_adjust(bottom=0.15, top=0.95, wspace=0.25)
    panels = figure.subplots(1, 2 if has_accuracy else 1, squeeze=False)[0]
    panels[0].plot(*points("loss"), ".-", color="C0", label="training")
    panels[0].plot(*points("eval_loss"), "o:", color="C1", label="validation")
    panels[0].set(xlabel="step", ylabel="loss")
    if has_accuracy:
        panels[1].plot(*points("eval_accuracy", 100), "o:", color="C1", label="validation")
        panels[1].set(xlabel="step", ylabel="accuracy (%)")
        if chance is not None:
            panels[1].axhline(100 * chance, color="grey", linewidth=1, label="chance")
    for panel in panels:
        panel.legend()
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=100)
