"""Two real processes, over gloo."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from safetensors.torch import load_file

from hf_mcqa import Predictor
from hf_mcqa.options import as_words

from equalities import DESCENT, assert_same, saved_weights
from tiny import cloze_questions, mixed_questions, write_questions

ROOT = Path(__file__).parents[1]
DDP = ["--config_file", ROOT / "examples/accelerate/ddp.yaml"]
FSDP = ["--config_file", ROOT / "examples/accelerate/fsdp2.yaml", ROOT / "tests/fsdp_on_cpu.py", "train"]


def launcher(*words):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    return [sys.executable, "-m", "accelerate.commands.launch", "--main_process_port", port, *map(str, words)]


def launch(*words):
    done = subprocess.run(launcher(*words), capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr[-6_000:]
    return done


@pytest.mark.parametrize("program", [[*DDP, ROOT / "run_multiple_choice.py"], FSDP], ids=["DDP", "FSDP2"])
def test_two_processes_train_a_decoder_like_one(command, tiny, tmp_path, program):
    file = write_questions(tmp_path / "q.jsonl", mixed_questions(11))
    flags = {"train_file": file, "validation_file": file, "vat_eps": 1, "use_cpu": True, "bf16": False}
    words = as_words(DESCENT | flags | {"model_name_or_path": tiny("llama"), "learning_rate": 0.001, "num_shots": 1})
    alone = ["--per_device_train_batch_size", 8, "--use_peft", program is not FSDP]
    assert command("train", *words, *alone, "--output_dir", "one").status == 0
    launch(*program, *words, "--per_device_train_batch_size", 4, "--output_dir", "two")
    assert_same(saved_weights("one"), saved_weights("two"), 1e-5)


@pytest.mark.parametrize("program", [[*DDP, ROOT / "run_multiple_choice.py"], FSDP], ids=["DDP", "FSDP2"])
@pytest.mark.parametrize("pooling", [None, "choice_mean"])
def test_two_processes_give_the_update_and_the_answers_of_one(command, tiny, tmp_path, program, pooling):
    file = write_questions(tmp_path / "q.jsonl", mixed_questions(11))  # neither a batch nor the processes divide it
    files = dict.fromkeys(("train_file", "validation_file", "unlabeled_file"), file)
    flags = {
        "vat_eps": 1,
        "mlm_alpha": 0.5,
        "num_train_epochs": 2,
        "use_cpu": True,
        "bf16": False,
        "pooling": pooling,
    }
    words = as_words(
        DESCENT | files | flags | {"model_name_or_path": tiny(), "per_device_eval_batch_size": 2, "learning_rate": 0.01}
    )
    assert command("train", *words, "--per_device_train_batch_size", 8, "--output_dir", "one").status == 0
    done = launch(
        *program, *words, "--per_device_train_batch_size", 2, "--gradient_accumulation_steps", 2, "--output_dir", "two"
    )
    assert done.stdout.count("Saved to") == 1
    assert ("Sharding" in done.stderr) == (program is FSDP)
    assert_same(saved_weights("one"), saved_weights("two"), 1e-5)
    one, two = (map(json.loads, Path(run, "eval_predictions.jsonl").read_text().splitlines()) for run in ("one", "two"))
    for ours, theirs in zip(one, two, strict=True):
        assert ours["id"] == theirs["id"]
        assert ours["probabilities"] == pytest.approx(theirs["probabilities"], abs=1e-4)


def test_a_sharded_cloze_run_resumes_to_the_same_weights(tiny, tmp_path):
    file = write_questions(tmp_path / "q.jsonl", cloze_questions())
    flags = {"model_name_or_path": tiny("roberta", 0.1), "train_file": file, "vat_eps": 1, "use_cpu": True}
    words = as_words(flags | {"max_steps": 4, "save_steps": 2, "save_total_limit": 2, "learning_rate": 0.01})
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    launch(*FSDP, *words, "--output_dir", whole)
    launch(*FSDP, *words, "--output_dir", resumed, "--resume_from_checkpoint", whole / "checkpoint-2")
    assert_same(load_file(whole / "model.safetensors"), load_file(resumed / "model.safetensors"), 1e-7)
    assert Predictor.from_pretrained(resumed).model.task.name == "cloze"


def test_a_study_spreads_whole_runs_over_the_processes(tiny, questions_file, tmp_path):
    common = {"model_name_or_path": tiny(), "train_file": questions_file, "max_steps": 2}
    study = {"output_dir": str(tmp_path), "seeds": 2, "common": common, "grid": {"vat_eps": [0, 1]}}
    (tmp_path / "study.json").write_text(json.dumps(study))
    assert launch(*DDP, "-m", "hf_mcqa", "study", tmp_path / "study.json").stdout.count("vat_eps=1 scores") == 1
    runs = [json.loads(file.read_text()) for file in tmp_path.glob("*/*/run.json")]
    assert [(run["status"], run["identity"]["number of processes"]) for run in runs] == [("finished", 1)] * 4


def test_two_processes_with_slow_steps_and_workers_save_when_signalled(command, tiny, questions_file):
    flags = {"model_name_or_path": tiny(), "train_file": questions_file, "max_steps": 30, "output_dir": "run"}
    words = as_words(flags | {"use_cpu": True, "dataloader_num_workers": 1, "per_device_train_batch_size": 1})
    line = launcher(*DDP, ROOT / "tests/slow_steps.py", "train", *words)
    process = subprocess.Popen(line, stderr=subprocess.PIPE, text=True, start_new_session=True)
    while not Path("slow").exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGINT)
    assert "Interrupted at step 3 of 30" in process.communicate(timeout=120)[1]
    assert {"trainer_state.json", "rng_state_1.pth"} <= {file.name for file in Path("run/checkpoint-3").iterdir()}
