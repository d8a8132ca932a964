"""What we assume of the libraries that we build on."""

import inspect
import subprocess
import sys

import pytest
import transformers

from hf_mcqa import MultipleChoiceTrainer
from hf_mcqa.training.checkpointing import CheckpointingTrainer

from tiny import SAMPLE

PRIVATE = {"_save_checkpoint", "_save_rng_state", "_load_from_checkpoint", "_load_best_model", "_push_from_checkpoint"}


def test_trainers_private_methods_are_overridden_in_one_class_with_their_parameters():
    ours = [cls for cls in MultipleChoiceTrainer.__mro__ if cls.__module__.startswith("hf_mcqa")]
    overridden = {
        (cls, name)
        for cls in ours
        for name in vars(cls)
        if name.startswith("_") and not name.startswith("__") and hasattr(transformers.Trainer, name)
    }
    assert overridden == {(CheckpointingTrainer, name) for name in PRIVATE}
    for name in PRIVATE:
        one, other = (inspect.signature(getattr(cls, name)) for cls in (CheckpointingTrainer, transformers.Trainer))
        assert list(one.parameters) == list(other.parameters)


def test_trainer_still_calls_each_of_them(trainer_for, monkeypatch):
    callers = {}

    def watch(name, method):
        def watched(*arguments, **keywords):
            callers.setdefault(name, set()).add(inspect.currentframe().f_back.f_globals["__name__"])
            return method(*arguments, **keywords)

        monkeypatch.setattr(CheckpointingTrainer, name, watched)

    for name in PRIVATE:
        watch(name, getattr(CheckpointingTrainer, name))
    trainer = trainer_for(max_steps=2, save_strategy="steps", save_steps=1, save_total_limit=2)
    trainer.eval_dataset = SAMPLE[:2]
    trainer.args.eval_strategy, trainer.args.eval_steps, trainer.args.metric_for_best_model = "steps", 1, "loss"
    trainer.args.load_best_model_at_end = trainer.args.push_to_hub = True  # no repository is open, so nothing is sent
    trainer.train()
    trainer.train(f"{trainer.args.output_dir}/checkpoint-1")
    assert {name for name in callers if "transformers.trainer" in callers[name]} == PRIVATE


def test_a_real_pretrained_model_learns_the_sample_by_default(tmp_path):
    """In a process of its own, since transformers keeps a client for the first Hub that it sees."""
    words = ["train", "--model_name_or_path", "sentence-transformers/all-MiniLM-L6-v2", "--output_dir", str(tmp_path)]
    done = subprocess.run([sys.executable, "-m", "hf_mcqa", *words], capture_output=True, text=True)
    if "Cannot load sentence-transformers" in done.stderr:
        pytest.skip("the model cannot be downloaded")
    assert done.returncode == 0, done.stderr
    summary = dict(line.split()[:2] for line in done.stdout.splitlines())
    assert float(summary["eval_accuracy"]) >= 0.6  # chance is 0.25
