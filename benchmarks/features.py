"""Each command and its Python function on a small and a ten times larger input: seconds, and the command's memory."""

import shutil
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from benchmarks.harness import command, in_rounds, peak, spread
from hf_mcqa import explain, inference, load_questions, pet, training
from hf_mcqa.data.writing import markdown_table, write_json_lines, write_text

_TEXT_SCALE = 1_000


def cases(setup: Namespace, size: int, folder: Path) -> dict[str, tuple[int, list[Any], Callable[[], Any]]]:
    """{feature: (items, the command, the same in Python)}. The data must be cloze questions."""
    source = [question for question in load_questions(setup.data) if question.blank is None]

    def questions(name: str, count: int) -> Path:
        numbered = (replace(q, stem=f"{n}. {q.stem}") for n, q in enumerate(islice(cycle(source), count)))
        write_json_lines(folder / name, (question.to_dict() for question in numbered))
        return folder / name

    few, more, many = (
        questions("few.jsonl", size),
        questions("more.jsonl", 10 * size),
        questions("many.jsonl", _TEXT_SCALE * size),
    )
    task, out = folder / "task.yaml", folder / "out"
    write_text(task, 'label: topic\npatterns: ["{question} It was {mask}."]\nverbalizers: [{a: good, b: bad}]')
    model = ["--model_name_or_path", setup.model]
    labelling = {"model_name_or_path": setup.model, "unlabeled_file": str(few), "max_unlabeled_samples": size}
    pet_words = [
        "pet",
        "--task",
        task,
        "--method",
        "patterns",
        *(f"--{name}={value}" for name, value in labelling.items()),
    ]

    def label_pool() -> None:
        args = training.MultipleChoiceArguments(str(out), model_name_or_path=setup.model, unlabeled_file=str(few))
        pet.run_pet(args, pet.PetOptions(str(task), "patterns", max_unlabeled_samples=size))

    options = inference.PredictOptions(model_name_or_path=setup.model)
    return {
        "start-up (convert)": (size, ["convert", few], lambda: load_questions(few)),
        "reading (convert)": (_TEXT_SCALE * size, ["convert", many], lambda: load_questions(many)),
        "tokenizing (inspect)": (10 * size, ["inspect", more, *model], lambda: inference.run_inspect([more], options)),
        "predict": (
            size,
            ["predict", "--test_file", few, *model],
            lambda: list(inference.run_predict(setup.model, few)),
        ),
        "explain": (
            size,
            ["explain", "--test_file", few, *model, "--output_file", f"{out}.html", "--overwrite"],
            lambda: explain.run_explain(setup.model, few),
        ),
        "PET's labelling": (size, [*pet_words, "--output_dir", out], label_pool),
    }


def _measure(words: list[Any], function: Callable[[], Any], output: Path) -> tuple[float, float, float]:
    shutil.rmtree(output, ignore_errors=True)  # PET would recall its members' scores
    seconds, megabytes = command(*words)
    shutil.rmtree(output, ignore_errors=True)
    start = time.perf_counter()
    function()
    return seconds, megabytes, time.perf_counter() - start


def main(setup: Namespace) -> None:
    print(f"--help: {spread(in_rounds(setup, partial(command, '--help'))[0])} s\n")
    rows = [["feature", "items", "command, s", "command, MB", "Python, s"]]
    for size in (setup.questions, 10 * setup.questions):
        with tempfile.TemporaryDirectory() as folder:
            for name, (items, words, function) in cases(setup, size, Path(folder)).items():
                if not setup.only or name.split()[0] in setup.only:
                    seconds, megabytes, in_python = in_rounds(
                        setup, partial(_measure, words, function, Path(folder, "out"))
                    )
                    rows.append([name, f"{items:,}", spread(seconds), peak(megabytes), spread(in_python)])
    print(markdown_table(rows))
