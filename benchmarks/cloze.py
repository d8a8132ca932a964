"""Cloze questions by the one-pass rule, beside a loop over choices and beside the fill-mask pipeline."""

from argparse import Namespace
from functools import partial
from typing import Any

import torch
import transformers

from benchmarks.harness import best_rate, hardware, race, rate, sample
from hf_mcqa import Predictor, Question
from hf_mcqa.data.blanks import locate_blank


def _masked(question: Question, masks: str) -> str:
    before, after = locate_blank(question)
    return "_".join(before) + masks + "_".join(after)


def _one_token_questions(setup: Namespace, tokenizer: Any) -> list[Question]:
    return [q for q in sample(setup) if all(len(tokenizer.tokenize(f" {choice}")) == 1 for choice in q.choices)]


def loop(setup: Namespace) -> float:
    device, dtype = hardware()
    tokenizer = transformers.AutoTokenizer.from_pretrained(setup.model)
    model = transformers.AutoModelForMaskedLM.from_pretrained(setup.model, dtype=dtype).to(device)

    @torch.inference_mode()
    def answer(questions: list[Question], _: int) -> None:
        for question, choice in ((q, choice) for q in questions for choice in q.choices):
            ids = tokenizer(f" {choice}", add_special_tokens=False)["input_ids"]
            inputs = tokenizer(_masked(question, tokenizer.mask_token * len(ids)), return_tensors="pt").to(device)
            logits = model(**inputs).logits[inputs["input_ids"] == tokenizer.mask_token_id]
            logits.float().log_softmax(-1)[range(len(ids)), ids].mean().item()

    return best_rate(sample(setup), answer, (1,))


def fill_mask(setup: Namespace) -> float:
    """The pipeline takes one list of targets for a whole call, so a batched call gets all its questions' choices."""
    device, dtype = hardware()
    pipeline = transformers.pipeline("fill-mask", setup.model, device=device, dtype=dtype)
    tokenizer = pipeline.tokenizer

    def answer(questions: list[Question], batch_size: int) -> None:
        targets = list({tokenizer.tokenize(f" {choice}")[0] for question in questions for choice in question.choices})
        texts = [_masked(question, tokenizer.mask_token) for question in questions]
        pipeline(texts, targets=targets, top_k=4, batch_size=batch_size)

    return best_rate(_one_token_questions(setup, tokenizer), answer, (1, 4, 8, 16, 32, 64))


def ours(setup: Namespace, scoring: str = "one_pass", one_token: bool = False) -> float:
    predictor = Predictor.from_pretrained(setup.model, scoring=scoring)
    questions = _one_token_questions(setup, predictor.collator.tokenize.tokenizer) if one_token else sample(setup)
    predictor.predict(questions[:16])
    return rate(len(questions), lambda: predictor.predict(questions))


def main(setup: Namespace) -> None:
    contenders = {"loop": loop, "ours": ours, "fill-mask": fill_mask, "ours-one-token": partial(ours, one_token=True)}
    race(contenders, [("ours", "loop"), ("ours-one-token", "fill-mask")], setup)
