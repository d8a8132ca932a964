"""XLA's CPU device. Every trainer uses torch_xla once it is installed, so `make test-xla` has its own environment."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import transformers
from safetensors.torch import load_file
from torch_xla.debug import metrics

from hf_mcqa import Predictor
from hf_mcqa.options import as_words

from equalities import DESCENT, assert_same
from tiny import SAMPLE, mixed_questions, write_questions

ROOT = Path(__file__).parents[2]


class Counting(transformers.TrainerCallback):
    """Notes after each step how many graphs have been compiled, and how often the host has waited for a value."""

    def __init__(self):
        self.compilations, self.waits = [], []

    def on_train_begin(self, *_, **__):
        metrics.clear_all()

    def on_step_end(self, *_, **__):
        self.compilations.append((metrics.metric_data("CompileTime") or [0])[0])
        self.waits.append((metrics.metric_data("TransferFromDeviceTime") or [0])[0])


def test_vat_compiles_few_graphs_waits_in_no_step_and_reuses_its_dropout_masks(trainer_for):
    flags = {"max_steps": 100, "logging_steps": 20, "per_device_train_batch_size": 8, "stop_on_collapse": False}
    trainer, counts = (
        trainer_for(questions=SAMPLE[:160], dropout=0.3, vat_eps=1e-20, use_cpu=False, **flags),
        Counting(),
    )
    trainer.add_callback(counts)
    trainer.train()
    print(f"\n{counts.compilations[-1]} compilations in 100 steps: {counts.compilations}")
    assert trainer.args.device.type == "xla"
    assert counts.compilations[-1] <= 16
    fell_back = [name for name in metrics.counter_names() if name.startswith("aten::")]
    assert fell_back == ["aten::_local_scalar_dense"]  # reading a value to log it
    assert counts.waits[10] == counts.waits[18]  # the health check reads its sums at every tenth step
    assert trainer.state.log_history[0]["vat_loss"] == pytest.approx(0, abs=1e-6)


def test_a_decoder_trains_and_saves(trainer_for):
    trainer = trainer_for("llama", max_steps=2, learning_rate=1e-2, num_shots=1, use_cpu=False)
    trainer.train()
    trainer.save_model()
    assert trainer.args.device.type == "xla"
    answers = Predictor.from_pretrained(trainer.args.output_dir, device="cpu", dtype="float32").predict(SAMPLE[:2])
    found = trainer.predict(SAMPLE[:2]).predictions
    assert found.flatten().tolist() == pytest.approx([score for a in answers for score in a.scores], abs=1e-3)


def test_the_tpu_launcher_gives_the_update_and_the_answers_of_a_cpu(tiny, tmp_path, monkeypatch):
    file = write_questions(tmp_path / "q.jsonl", mixed_questions())
    flags = {"model_name_or_path": tiny(), "train_file": file, "validation_file": file, "max_steps": 2, "bf16": False}
    words = as_words(DESCENT | flags | {"vat_eps": 1, "mlm_alpha": 0.5, "learning_rate": 0.01})
    launcher = ["-m", "accelerate.commands.launch", "--config_file", ROOT / "examples/accelerate/tpu.yaml"]

    def run(name, *program):
        line = [sys.executable, *program, ROOT / "run_multiple_choice.py", *words, "--output_dir", tmp_path / name]
        done = subprocess.run(line, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-4_000:]
        assert f" on {name}" in done.stderr
        assert not list(tmp_path.rglob("training_args.bin"))
        rows = (tmp_path / name / "eval_predictions.jsonl").read_text().splitlines()
        return load_file(tmp_path / name / "model.safetensors"), [
            p for r in rows for p in json.loads(r)["probabilities"]
        ]

    weights, answers = run("xla", *launcher)
    monkeypatch.setenv("USE_TORCH_XLA", "0")
    expected_weights, expected_answers = run("cpu")
    assert_same(weights, expected_weights, 1e-5)
    assert answers == pytest.approx(expected_answers, abs=1e-4)
