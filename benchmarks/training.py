"""One epoch of `Trainer.train()`, timed whole. Ours tokenizes inside that time; the peers get their tokens for free."""

import random
import tempfile
import time
from argparse import Namespace
from functools import partial
from typing import Any

import torch
import transformers
from transformers.trainer_pt_utils import get_length_grouped_indices

from benchmarks.harness import hardware, race, rate, wait_for_device
from benchmarks.peers import TextbookVat, tokenized
from hf_mcqa import MultipleChoiceArguments, MultipleChoiceTrainer, Question, load_questions

# Trainer sorts by length within groups of this many batches.
_BATCHES_A_GROUP = 50


def grouped_questions(setup: Namespace) -> list[Question]:
    """Evenly spaced batches from Trainer's length-grouped order, so a short run is grouped as tightly as a long one.
    Every contender gets these questions; all but the grouped one shuffle them."""
    questions = list(load_questions(setup.data))
    random.Random(0).shuffle(questions)
    questions = questions[: max(setup.questions, setup.batch * _BATCHES_A_GROUP)]
    tokenizer = transformers.AutoTokenizer.from_pretrained(setup.model)
    lengths = [max(map(len, tokenized(tokenizer, question)["input_ids"])) for question in questions]
    order = get_length_grouped_indices(lengths, setup.batch, _BATCHES_A_GROUP, torch.Generator().manual_seed(0))
    batches, wanted = len(order) // setup.batch, min(setup.questions, len(order)) // setup.batch
    starts = [int((step + 0.5) * batches / wanted) * setup.batch for step in range(wanted)]
    return [questions[index] for start in starts for index in order[start : start + setup.batch]]


def _flags(setup: Namespace, folder: str) -> dict[str, Any]:
    device, dtype = hardware(setup)
    return {
        **{"output_dir": folder, "save_strategy": "no", "disable_tqdm": True, "num_train_epochs": 1 + setup.warm},
        **{"per_device_train_batch_size": setup.batch, "learning_rate": 3e-5, "weight_decay": 0.01},
        **{"use_cpu": device.type == "cpu", "bf16": dtype == torch.bfloat16, "fp16": dtype == torch.float16},
    }


class _EpochEnds(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_epoch_end(self, *_: Any, **__: Any) -> None:
        wait_for_device()
        self.times.append(time.perf_counter())


def _rate(trainer: transformers.Trainer, setup: Namespace) -> float:
    """That of the whole run; or with --warm, of its second epoch, which leaves out compiling and capturing."""
    trainer.add_callback(ends := _EpochEnds())
    whole = rate(len(trainer.train_dataset), trainer.train)
    return len(trainer.train_dataset) / (ends.times[1] - ends.times[0]) if setup.warm else whole


def stock(setup: Namespace, kind: type = transformers.Trainer, **flags: Any) -> float:
    questions, tokenizer = grouped_questions(setup), transformers.AutoTokenizer.from_pretrained(setup.model)
    with tempfile.TemporaryDirectory() as folder:
        trainer = kind(
            transformers.AutoModelForMultipleChoice.from_pretrained(setup.model, dtype=torch.float32),
            transformers.TrainingArguments(**_flags(setup, folder), **flags),
            transformers.DataCollatorForMultipleChoice(
                tokenizer, pad_to_multiple_of=16 if "torch_compile" in flags else None
            ),
            [tokenized(tokenizer, question) for question in questions],
        )
        return _rate(trainer, setup)


def ours(setup: Namespace, layout: str | None = "pair", **flags: Any) -> float:
    questions = grouped_questions(setup)
    with tempfile.TemporaryDirectory() as folder:
        args = MultipleChoiceArguments(**_flags(setup, folder), layout=layout, stop_on_collapse=False, **flags)
        return _rate(MultipleChoiceTrainer(setup.model, args, train_dataset=questions), setup)


def main(setup: Namespace) -> None:
    contenders = {
        "stock": stock,
        "pair": ours,
        "stock-grouped": partial(stock, train_sampling_strategy="sequential"),
        "default": partial(ours, layout=None),
        "default-vat": partial(ours, layout=None, vat_eps=1.0),
        "default-unpacked": partial(ours, layout=None, packing=False),
        "joint": partial(ours, layout="joint"),
        "textbook-vat": partial(stock, kind=TextbookVat),
        "pair-vat": partial(ours, vat_eps=1.0),
        "pair-vat-probe": partial(ours, vat_eps=1.0, vat_xi=1.0),
        "pair-lora": partial(ours, use_peft=True),
    }
    ratios = [("default", "stock"), ("default", "stock-grouped"), ("default", "default-unpacked")]
    ratios += [("default-vat", "stock-grouped"), ("default-vat", "textbook-vat")]
    ratios += [("pair", "stock"), ("pair", "stock-grouped"), ("joint", "stock-grouped"), ("pair-lora", "pair")]
    ratios += [("pair-vat", "textbook-vat"), ("pair-vat-probe", "textbook-vat")]
    if torch.cuda.is_available():
        contenders |= {
            "stock-compiled": partial(stock, torch_compile=True, torch_compile_mode="reduce-overhead"),
            "pair-graphs": partial(ours, cuda_graphs=True),
            "pair-graphs-compiled": partial(ours, cuda_graphs=True, torch_compile=True),
            "default-graphs": partial(ours, layout=None, cuda_graphs=True),
            "default-graphs-compiled": partial(ours, layout=None, cuda_graphs=True, torch_compile=True),
            "default-vat-graphs": partial(ours, layout=None, cuda_graphs=True, vat_eps=1.0),
        }
        ratios += [(name, peer) for name in contenders if "graphs" in name for peer in ("stock", "stock-compiled")]
    race(contenders, ratios, setup)
