"""Peak memory of a short and of a ten times longer training run, for each layout."""

import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import command
from hf_mcqa import Question, load_questions
from hf_mcqa.data.writing import markdown_table, write_json_lines

_STEPS = (30, 300)


def recast(question: Question, layout: str) -> Question:
    """A multiple-choice question in the form that `layout` needs."""
    if layout == "cloze":
        return replace(question, stem=f"{question.stem.replace('_', ' ')} The answer is ___.")
    if layout == "text":
        return replace(question, choices=["first", "later"], label=int(question.label != 0), marks=())
    return question


def main(setup: Namespace) -> None:
    rows = [["layout", *(f"{steps} steps, MB" for steps in _STEPS), "growth"]]
    for layout in setup.only or ("default", "pair", "joint", "cloze", "text"):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "questions.jsonl")
            write_json_lines(file, (recast(question, layout).to_dict() for question in load_questions(setup.data)))
            words = ["train", "--model_name_or_path", setup.model, "--train_file", file]
            words += [] if layout == "default" else ["--layout", layout]
            words += ["--per_device_train_batch_size", setup.batch, "--answer_format", "zero_based", "--overwrite"]
            words += ["--max_eval_samples", 32, "--stop_on_collapse", "false", "--output_dir", Path(folder, "run")]
            words += ["--bf16", setup.dtype == "bfloat16"] if setup.dtype else []
            short, long = (command(*words, "--max_steps", steps)[1] for steps in _STEPS)
            rows.append([layout, f"{short:,.0f}", f"{long:,.0f}", f"{long / short - 1:.0%}"])
            print(*rows[-1], flush=True)
    print(markdown_table(rows))
