"""A report's figures."""

import csv
from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from hf_mcqa.runs.learning_curve import CURVE_FILES
from hf_mcqa.study.runs import Run


def scores_figure(report: dict[str, Any]) -> Figure:
    """Each run with its setting's interval, and each difference with its own."""
    settings = report["settings"]
    figure = Figure(figsize=(9, 1.2 + 0.45 * len(settings)), layout="constrained")
    scores, differences = figure.subplots(1, 2, sharey=True)
    panels = (scores, "mean", "interval"), (differences, "difference", "difference_interval")
    for row, setting in enumerate(settings):
        scores.plot([100 * s for s in setting["scores"]], [row] * len(setting["scores"]), "o", color="C0", alpha=0.4)
        for axes, centre, interval in panels:
            if centre in setting:
                axes.plot(100 * setting[centre], row, "D", color="black")
            if setting.get(interval):
                axes.plot([100 * bound for bound in setting[interval]], [row, row], "|-", color="black")
    scores.set_yticks(range(len(settings)), [setting["name"] for setting in settings], parse_math=False)
    scores.set(xlabel="accuracy (%)", ylim=(len(settings) - 0.5, -0.5))
    differences.axvline(0, color="grey", linewidth=1)
    differences.set_xlabel("difference from the baseline (points)")
    return figure


def curves_figure(groups: Mapping[str, list[Run]]) -> Figure:
    """Every run's training loss and validation accuracy, in its setting's colour."""
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    loss, accuracy = figure.subplots(1, 2)
    lines = {}
    for number, (name, runs) in enumerate(groups.items()):
        for rows in map(_curve, runs):
            for axes, column, scale in ((accuracy, "eval_accuracy", 100), (loss, "loss", 1)):
                known = [row for row in rows if row[column]]
                steps, values = [int(row["step"]) for row in known], [scale * float(row[column]) for row in known]
                (lines[name],) = axes.plot(steps, values, ".-", color=f"C{number}", alpha=0.6, linewidth=1)
    loss.set(xlabel="step", ylabel="training loss")
    accuracy.set(xlabel="step", ylabel="validation accuracy (%)")
    for text in figure.legend(list(lines.values()), list(lines), loc="outside right upper").get_texts():
        text.set_parse_math(False)
    return figure


def _curve(run: Run) -> list[dict[str, str]]:
    """Empty for a run of 0.1.0, which kept none."""
    file = run.folder / CURVE_FILES[0]
    return list(csv.DictReader(file.read_text(encoding="utf-8").splitlines())) if file.exists() else []
