"""Writes VERSION.tar.xz: a tiny specimen of everything that the installed hf-mcqa stores, and what it answered.

Run it once for each release, with that release installed. An archive is never made again.
"""

import contextlib
import io
import json
import signal
import string
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import torch
import transformers

import hf_mcqa
from hf_mcqa.cli import main

COMMON = "--model_name_or_path base --use_cpu --bf16 false --per_device_train_batch_size 2 --learning_rate 0.01"
CHOICES = "--train_file choices.jsonl --validation_file choices_dev.jsonl"
CLOZE = "--train_file cloze.jsonl --validation_file cloze_dev.jsonl"
RECORDS = "--train_file records.jsonl --unlabeled_file records.jsonl --validation_file records_dev.jsonl"
PET = f"pet {COMMON} --task task.yaml {RECORDS} --num_labeled 4 --member_steps 2 --max_steps 4"
TRAIN = f"train {COMMON} --max_steps 6"
#: Each run's command, and the flags with which it answers.
RUNS = {
    "native": (f"{TRAIN} {CHOICES} --question_prefix Q: --save_total_limit 2", "--test_file choices_dev.jsonl"),
    "last4": (f"{TRAIN} {CHOICES} --pooling last4", "--test_file choices_dev.jsonl"),
    "choice_mean": (
        f"{TRAIN} {CHOICES} --pooling choice_mean --vat_eps 1 --mlm_alpha 0.1 --unlabeled_file cloze.jsonl",
        "--test_file choices_dev.jsonl",
    ),
    "joint": (f"{TRAIN} {CHOICES} --layout joint --test_file cloze_dev.jsonl", "--test_file choices_dev.jsonl"),
    "cloze": (f"{TRAIN} {CLOZE}", "--test_file cloze_dev.jsonl"),
    "text": (f"{TRAIN} --train_file classes.jsonl --layout text", "--test_file classes.jsonl"),
    "lora": (f"{TRAIN} {CHOICES} --use_peft --lora_r 2", "--test_file choices_dev.jsonl"),
    "evidence": (f"{TRAIN} {CHOICES} --index index --evidence_count 1", "--test_file choices_dev.jsonl --index index"),
    "pretrained": (
        f"pretrain {COMMON} --max_steps 6 --train_file facts.txt --max_seq_length 32",
        "--test_file cloze_dev.jsonl",
    ),
    "pet": (f"{PET} --keep_members --pretrain_steps 2", "--test_file records_dev.jsonl"),
}
#: These are also kept as stopped by SIGTERM, with the number of batches that they had trained on by then.
INTERRUPTED = {"choice_mean": 3, "cloze": 3, "lora": 3, "pet": 8}
ANIMALS = {"cat": "milk", "dog": "bones", "cow": "grass", "bee": "pollen", "owl": "mice", "hen": "seeds"}


def write_inputs() -> None:
    foods = list(ANIMALS.values())
    rows = {name: [] for name in ("choices", "cloze", "classes", "records")}
    for size in ("big", "small", "old"):
        for number, (animal, food) in enumerate(ANIMALS.items()):
            choices = sorted({food, foods[number - 1], foods[number - len(size) // 2]})
            kind = "plant" if food in ("grass", "pollen", "seeds") else "other"
            stem = f"What does a {size} {animal} eat?"
            rows["choices"].append({"question": stem, "choices": choices, "answer": food})
            rows["cloze"].append({"question": f"A {size} {animal} eats ___ now.", "choices": choices, "answer": food})
            rows["classes"].append({"question": stem, "choices": ["plant", "other"], "answer": kind})
            rows["records"].append({"text": stem, "kind": kind})
    for name, lines in rows.items():
        Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in lines[:12]))
        Path(f"{name}_dev.jsonl").write_text("".join(json.dumps(row) + "\n" for row in lines[12:]))
    Path("facts.txt").write_text("".join(f"The {animal} will eat {food}.\n" for animal, food in ANIMALS.items()))
    Path("task.yaml").write_text(
        'label: kind\npatterns: ["{text} A {mask}.", "{mask}: {text}"]\nverbalizers: [{plant: p, other: o}]\n'
    )
    Path("study.yaml").write_text(
        "seeds: 2\ncommon: {model_name_or_path: base, train_file: choices.jsonl, validation_file: choices_dev.jsonl,"
        " max_steps: 2, use_cpu: true, bf16: false}\nsettings: {plain: , vat: {vat_eps: 1}}\n"
    )


def write_base_model() -> None:
    letters = [*string.ascii_lowercase, *".?:"]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    transformers.BertTokenizer(vocab={token: number for number, token in enumerate(tokens)}).save_pretrained("base")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    sizes |= {"vocab_size": len(tokens), "max_position_embeddings": 256}
    config = transformers.BertConfig(initializer_range=0.5, **sizes)
    torch.manual_seed(0)
    transformers.BertForMaskedLM(config).save_pretrained("base")


def run(line: str) -> list[str]:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main(line.split())
    return output.getvalue().splitlines()


def interrupt(line: str, batches: int) -> None:
    step, calls = transformers.Trainer.training_step, []

    def counted(*arguments, **keywords):
        calls.append(1)
        if len(calls) == batches:
            signal.raise_signal(signal.SIGTERM)
        return step(*arguments, **keywords)

    with mock.patch.object(transformers.Trainer, "training_step", counted), contextlib.suppress(SystemExit):
        run(line)


def write_specimens() -> None:
    write_inputs()
    write_base_model()
    run("index facts.txt --output_dir index")
    run("study study.yaml")
    outputs = ["retrieve choices_dev.jsonl --index index", "compare runs/study/plain runs/study/vat --json"]
    outputs.append("ensemble runs/study/plain")
    for name, (training, answering) in RUNS.items():
        run(f"{training} --output_dir {name}")
        outputs.append(f"predict --model_name_or_path {name} --dtype float32 {answering}")
    for name, batches in INTERRUPTED.items():
        interrupt(f"{RUNS[name][0]} --output_dir {name}-interrupted", batches)
    expected = {
        "commands": {name: training for name, (training, _) in RUNS.items()},
        "outputs": {line: [json.loads(row) for row in run(line)] for line in outputs},
    }
    Path("expected.json").write_text(json.dumps(expected))
    # A run's identity holds these times, which tar would round.
    times = {str(file): file.stat().st_mtime_ns for file in Path().rglob("*") if file.is_file()}
    Path("times.json").write_text(json.dumps(times))


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name(f"{hf_mcqa.__version__}.tar.xz")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_specimens()
        with tarfile.open(archive, "x:xz") as tar:
            for path in sorted(Path().iterdir()):
                tar.add(path)
