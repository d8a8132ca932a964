"""A decoder LM beside lm-evaluation-harness, which only this suite needs: pip install lm-eval

The harness runs its own definition of the --task, on the same questions from a local file. In Python only its
`loglikelihood` call is timed; as a command, both sides are timed from start to exit.
"""

import json
import sys
import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import (
    command,
    hardware,
    in_fresh_process,
    in_rounds,
    peak,
    process,
    rate,
    ratio,
    sample,
    spread,
)
from hf_mcqa import Predictor, Question, load_questions
from hf_mcqa.data.writing import markdown_table, write_json_lines
from hf_mcqa.options import as_words

_MMLU_PROMPT = (
    "The following are multiple choice questions (with answers) about astronomy.\n\n{question}\nAnswer: {answer}"
)
#: Each task's file in the harness, and the flags that ask our way what it asks.
TASKS: dict[str, tuple[str, dict[str, Any]]] = {
    "arc": ("arc/arc_easy.yaml", {"scoring": "sum", "prompt": "Question: {question}\nAnswer: {answer}"}),
    "hellaswag": ("hellaswag/hellaswag.yaml", {"scoring": "sum", "prompt": "{question} {answer}"}),
    "winogrande": ("winogrande/default.yaml", {"scoring": "sum"}),
    "mmlu": ("mmlu/default/mmlu_astronomy.yaml", {"scoring": "letter_as_listed", "prompt": _MMLU_PROMPT}),
}
_BATCH_SIZES, _TRIAL_QUESTIONS = (1, 4, 8, 16, 64), 32


def _their_row(task: str, question: Question) -> dict[str, Any]:
    stem, choices, label = question.stem, list(question.choices), question.label
    if task == "arc":
        marks = list(map(str, range(len(choices))))
        return {"question": stem, "choices": {"text": choices, "label": marks}, "answerKey": str(label)}
    if task == "hellaswag":
        return {**question.columns, "endings": choices, "label": label}
    if task == "winogrande":
        return {"sentence": stem, "option1": choices[0], "option2": choices[1], "answer": str(label + 1)}
    return {"question": stem, "choices": choices, "answer": label}


def _prepare(setup: Namespace, folder: Path) -> list[Question]:
    """Write both sides' files, and return our questions."""
    import lm_eval
    from lm_eval.tasks.hellaswag.utils import preprocess

    questions = sample(setup)
    shots = load_questions(setup.validation)[: setup.shots] if setup.shots else questions[:1]
    for name, part in (("test", questions), ("shots", shots)):
        write_json_lines(folder / f"their_{name}.jsonl", (_their_row(setup.task, question) for question in part))
    files = {"test": str(folder / "their_test.jsonl"), "train": str(folder / "their_shots.jsonl")}
    definition = {"include": str(Path(lm_eval.__file__).parent / "tasks" / TASKS[setup.task][0]), "task": "local"}
    definition |= {"dataset_path": "json", "dataset_name": None, "dataset_kwargs": {"data_files": files}, "tag": []}
    definition |= {"test_split": "test", "validation_split": None, "training_split": "train", "fewshot_split": "train"}
    definition |= {"num_fewshot": setup.shots, "fewshot_config": {"sampler": "first_n"}}
    (folder / "local.yaml").write_text(json.dumps(definition))

    if setup.task == "hellaswag":  # the harness cleans these texts first
        for question in questions:
            row = question.columns
            question.stem = preprocess(f"{row['activity_label']}: {row['ctx_a']} {(row['ctx_b'] or '').capitalize()}")
            question.choices = tuple(map(preprocess, question.choices))
    for name, part in (("test", questions), ("shots", shots)):
        write_json_lines(folder / f"{name}.jsonl", (q.to_dict() | {"label": "ABCDE"[q.label]} for q in part))
    return questions


def _flags(setup: Namespace, folder: Path) -> dict[str, Any]:
    shots = {"num_shots": setup.shots, "shots_file": str(folder / "shots.jsonl")} if setup.shots else {}
    return TASKS[setup.task][1] | shots | {"dtype": setup.dtype}


def _theirs(setup: Namespace, folder: Path, sizes: tuple[int, ...]) -> tuple[float, list[float], int]:
    """Questions a second, every choice's score, and which of the batch `sizes` was fastest in a short trial."""
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    (task,) = TaskManager(include_path=str(folder), include_defaults=False).load(["local"])["tasks"].values()
    task.build_all_requests()
    model = HFLM(setup.model, dtype=setup.dtype, device=hardware(setup)[0].type)
    trial = [request for request in task.instances if request.doc_id < _TRIAL_QUESTIONS]
    model.loglikelihood(trial[:8], disable_tqdm=True)
    rates = dict.fromkeys(sizes, 0.0)
    for size in sizes if len(sizes) > 1 else ():
        model.batch_size_per_gpu = size
        rates[size] = rate(trial[-1].doc_id + 1, partial(model.loglikelihood, trial, disable_tqdm=True))
    print("by batch size:", {size: round(speed, 2) for size, speed in rates.items()}, file=sys.stderr)
    model.batch_size_per_gpu, found = max(rates, key=rates.__getitem__), []
    speed = rate(len(task.eval_docs), lambda: found.extend(model.loglikelihood(task.instances, disable_tqdm=True)))
    return speed, [score for score, _ in found], model.batch_size_per_gpu


def _ours(setup: Namespace, folder: Path, questions: list[Question], **flags: Any) -> tuple[float, list[float]]:
    predictor, found = Predictor.from_pretrained(setup.model, **_flags(setup, folder) | flags), []
    predictor.predict(questions[:2])
    speed = rate(len(questions), lambda: found.extend(predictor.predict(questions)))
    return speed, [score for answer in found for score in answer.scores]


def _accuracy(scores: list[float], questions: list[Question]) -> str:
    rows = np.split(scores, np.cumsum([len(question.choices) for question in questions])[:-1])
    return f"{100 * np.mean([row.argmax() == q.label for row, q in zip(rows, questions, strict=True)]):.1f}"


def _compare_scores(setup: Namespace, folder: Path, questions: list[Question]) -> int:
    """Print how far the two sides' scores differ. Returns the harness's best batch size."""
    _, expected, size = in_fresh_process(_theirs, setup, folder, (8,) if setup.scores_only else _BATCH_SIZES)
    our_sizes = (None, 64, 4_096) if setup.scores_only else (None,)
    found = [_ours(setup, folder, questions, batch_tokens=tokens)[1] for tokens in our_sizes]
    print(f"{len(questions)} questions. Largest difference in a score: {np.abs(np.array(found) - expected).max():.1e}.")
    print(f"Accuracy: {_accuracy(found[0], questions)}; the harness's: {_accuracy(expected, questions)}.", flush=True)
    return size


def _one_round(setup: Namespace, folder: Path, questions: list[Question], size: int) -> tuple[float, ...]:
    """The harness's rate in Python, and its command's seconds and megabytes; then ours."""
    theirs = {"model": "hf", "model_args": f"pretrained={setup.model},dtype={setup.dtype}", "batch_size": size}
    theirs |= {"device": hardware(setup)[0].type, "tasks": folder / "local.yaml"}
    ours = _flags(setup, folder) | {"model_name_or_path": setup.model, "validation_file": folder / "test.jsonl"}
    return (
        in_fresh_process(_theirs, setup, folder, (size,))[0],
        *process("-m", "lm_eval", *as_words(theirs)),
        in_fresh_process(_ours, setup, folder, questions)[0],
        *command("evaluate", *as_words(ours)),
    )


def main(setup: Namespace) -> None:
    """With --scores_only, the scores are compared at several of our batch sizes, and no time is given."""
    setup.dtype = setup.dtype or "float32"  # in which the scores must agree
    if setup.shots and not setup.validation:
        sys.exit("The shots are the first questions of --validation.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        questions = _prepare(setup, folder)
        size = _compare_scores(setup, folder, questions)
        if setup.scores_only:
            return
        figures = in_rounds(setup, partial(_one_round, setup, folder, questions, size))
    their_rates, their_seconds, their_megabytes, our_rates, our_seconds, our_megabytes = figures
    rows = [
        ["", "Python, questions/s", "command, seconds", "peak MB"],
        [f"harness, batch {size}", spread(their_rates), spread(their_seconds), peak(their_megabytes)],
        ["ours", spread(our_rates), spread(our_seconds), peak(our_megabytes)],
        ["ratio", ratio(our_rates, their_rates), ratio(their_seconds, our_seconds), ""],
    ]
    print(markdown_table(rows))
