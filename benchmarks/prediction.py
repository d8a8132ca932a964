"""Text in, scores out, with the model already loaded: in bulk, and one question at a time."""

import tempfile
from argparse import Namespace
from functools import partial
from itertools import batched

import torch
import transformers

from benchmarks.harness import best_rate, hardware, in_fresh_process, race, sample
from hf_mcqa import Predictor, Question
from hf_mcqa.tasks.building import load_model, open_source
from hf_mcqa.tasks.options import ModelOptions


def padded_loop(setup: Namespace, batch_sizes: tuple[int, ...] = ()) -> float:
    device, dtype = hardware(setup)
    batch_sizes = batch_sizes or ((1, 2, 4, 8, 16) if device.type == "cpu" else (16, 64, 256))
    tokenizer = transformers.AutoTokenizer.from_pretrained(setup.model)
    model = transformers.AutoModelForMultipleChoice.from_pretrained(setup.model, dtype=dtype).to(device)

    @torch.inference_mode()
    def answer(questions: list[Question], batch_size: int) -> None:
        for batch in batched(questions, batch_size):
            first = [f"{q.context} {q.stem}".strip() for q in batch for _ in q.choices]
            second = [choice for question in batch for choice in question.choices]
            inputs = tokenizer(first, second, padding=True, truncation=True, max_length=512, return_tensors="pt")
            model(**{name: grid[:, None].to(device) for name, grid in inputs.items()}).logits.tolist()

    return best_rate(sample(setup), answer, batch_sizes)


def _save_with_new_head(setup: Namespace, layout: str, folder: str) -> None:
    options = ModelOptions(layout)
    source = open_source(setup.model, options)
    model = load_model(source, options)
    model.untrained.clear()  # a random head takes as long as a trained one
    model.save_pretrained(folder)
    source.tokenizer().save_pretrained(folder)


def ours(setup: Namespace, layout: str | None = "pair", one_by_one: bool = False) -> float:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        if layout:
            in_fresh_process(_save_with_new_head, setup, layout, folder)
        predictor = Predictor.from_pretrained(folder if layout else setup.model, dtype=setup.dtype)
    questions = sample(setup)

    def answer(questions: list[Question], batch_size: int) -> None:
        for batch in batched(questions, batch_size):
            predictor.predict(batch)

    return best_rate(questions, answer, (1 if one_by_one else len(questions),))


def main(setup: Namespace) -> None:
    contenders = {
        "padded": padded_loop,
        "default": partial(ours, layout=None),
        "pair": ours,
        "joint": partial(ours, layout="joint"),
        "padded-one-by-one": partial(padded_loop, batch_sizes=(1,)),
        "default-one-by-one": partial(ours, layout=None, one_by_one=True),
        "pair-one-by-one": partial(ours, one_by_one=True),
    }
    ratios = [(name, "padded") for name in ("default", "pair", "joint")]
    ratios += [(f"{name}-one-by-one", "padded-one-by-one") for name in ("default", "pair")]
    race(contenders, ratios, setup)
