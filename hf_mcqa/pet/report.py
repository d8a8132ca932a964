"""The paper's ablations for one run: each pattern, each way to combine them, each generation, and the classifier."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hf_mcqa.data import Question
from hf_mcqa.data.writing import markdown_table, replacing, write_text
from hf_mcqa.pet.committee import Committee
from hf_mcqa.pet.task_file import TaskFile
from hf_mcqa.runs.metrics import score_task

Row = dict[str, Any]
CLASSIFIER = "final classifier"


def ablation(task: TaskFile, sample: Sequence[Question], stage: str, model: str, predictions: np.ndarray) -> Row:
    metric = task.form.metric if task.form else "accuracy"
    return {"stage": stage, "model": model, "score": score_task(sample, predictions, task.form)[metric]}


def ablations(task: TaskFile, sample: Sequence[Question], committee: Committee) -> list[Row]:
    rows = []
    if centroids := committee.centroids:
        for name, with_names in (("nearest centroids", False), ("nearest centroids, with the labels' names", True)):
            if with_names or len(committee.labels):
                rows.append(
                    ablation(task, sample, "untrained", name, centroids.scores("validation", with_names).argmax(-1))
                )
    for number, generation in enumerate(committee.generations):
        stage = f"generation {number} ({generation.size})" if number else "untrained"
        logits = {}
        for index, member in enumerate(generation.members):
            repeats = sum(other.prompt == member.prompt for other in generation.members[:index])
            name = f"{member.prompt.name}, repetition {repeats + 1}" if repeats else member.prompt.name
            logits[name] = member.scores["validation"]
        can_centre = task.form is not None and len(generation.members[0].scores.get("pool", ())) > 0
        for kind in ("uniform", "weighted"):
            for centred in (False, True) if can_centre else (False,):
                name = f"ensemble, {kind}, centred" if centred else f"ensemble, {kind}"
                logits[name] = generation.logits("validation", kind == "weighted", centred)
        if centroids and generation is committee.generations[-1]:
            logits["ensemble and centroids"] = committee.mixed_logits("validation")
            if committee.refinement:
                logits["both, refined on the pool"] = committee.logits("validation")
        rows += [ablation(task, sample, stage, name, scores.argmax(-1)) for name, scores in logits.items()]
    return rows


def table(rows: list[Row]) -> str:
    stages, models = (list(dict.fromkeys(row[key] for row in rows)) for key in ("stage", "model"))
    scores = {(row["model"], row["stage"]): f"{100 * row['score']:.1f}" for row in rows}
    return markdown_table(
        [["", *stages], *([model, *(scores.get((model, s), "") for s in stages)] for model in models)]
    )


def write_report(folder: Path, task: TaskFile, rows: list[Row], sample_size: int) -> None:
    from matplotlib.figure import Figure

    measure = f"{(task.form.metric if task.form else 'accuracy').replace('_', ' ')} (%)"
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    axes = figure.subplots()
    for model in dict.fromkeys(row["model"] for row in rows):
        points = [(row["stage"], 100 * row["score"]) for row in rows if row["model"] == model]
        faint = {"alpha": 0.45, "linestyle": ":"} if model.startswith("pattern") else {}
        axes.plot(*zip(*points, strict=True), marker="D" if model == CLASSIFIER else "o", label=model, **faint)  # type: ignore[arg-type]
    axes.set_ylabel(measure)
    figure.legend(loc="outside right upper", fontsize="small")
    with replacing(folder / "report.png") as scratch:
        figure.savefig(scratch, dpi=120)
    caption = (
        f"{measure.capitalize()} on {sample_size:,} validation examples. In brackets: each member's training examples."
    )
    write_text(
        folder / "report.md", f"# PET report\n\n{caption}\n\n{table(rows)}\n![The same, as a plot](report.png)\n"
    )
