"""SetFit on the labels that a PET run drew. It runs in an environment of its own, so it imports nothing of ours.

It is scored on the first rows of AG's News' test file:

    python benchmarks/setfit_peer.py data/ag_news/test.csv 2000 RUN/labelled_examples.jsonl ...
"""

import csv
import json
import sys
import tempfile
import time
from pathlib import Path

import torch
from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments

MODEL = "sentence-transformers/paraphrase-mpnet-base-v2"


def main(test_file: str, test_rows: str, *labelled_files: str) -> None:
    with Path(test_file).open(newline="", encoding="utf-8") as file:
        test = list(csv.reader(file))[: int(test_rows)]
    texts = [f"{headline} {body}".replace("\\", " ") for _, headline, body in test]
    for labelled in labelled_files:
        rows = [json.loads(line) for line in Path(labelled).read_text(encoding="utf-8").splitlines()]
        training = Dataset.from_list([{"text": row["question"], "label": row["label"]} for row in rows])
        start = time.perf_counter()
        # Ten labels do not divide over four classes, and an unweighted head would hardly predict the rarer two.
        model = SetFitModel.from_pretrained(MODEL, head_params={"class_weight": "balanced"})
        with tempfile.TemporaryDirectory() as folder:
            Trainer(model, TrainingArguments(folder, save_strategy="no", report_to="none"), training).train()
        trained = time.perf_counter()
        with torch.autocast(model.device.type, torch.bfloat16):  # as ours predicts
            guesses = model.predict(texts)
        hits = [int(guess) == int(row[0]) - 1 for guess, row in zip(guesses, test, strict=True)]
        seconds = {"training_seconds": trained - start, "seconds": time.perf_counter() - start}
        print(json.dumps({"accuracy": sum(hits) / len(hits), **seconds}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
