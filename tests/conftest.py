import functools
import json
import os
from pathlib import Path
from typing import NamedTuple

# The Hub's client reads this when it is imported, and fails on a very long timeout. Our only server is on loopback.
os.environ.pop("HF_HUB_ETAG_TIMEOUT", None)

import pytest
import torch
import transformers

from hf_mcqa import MultipleChoiceArguments, MultipleChoiceTrainer, load_questions
from hf_mcqa.cli import main
from hf_mcqa.options import as_words

from tiny import make_model, mixed_questions, write_questions

# Tiny tensors gain nothing from threads. Subprocesses inherit this.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

REAL_DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """tiny("bert") is the folder of a tiny masked LM, without dropout unless asked."""

    @functools.cache
    def folder(family="bert", dropout=0.0):
        return make_model(family, tmp_path_factory.mktemp(family), dropout)

    return folder


@pytest.fixture
def trainer_for(tiny, tmp_path):
    def make(family="bert", questions=None, unlabeled=None, dropout=0.0, kind=MultipleChoiceTrainer, **flags):
        quiet = {"bf16": False, "use_cpu": True, "disable_tqdm": True, "save_strategy": "no"}
        args = MultipleChoiceArguments(**{"output_dir": str(tmp_path / "run")} | quiet | flags)
        return kind(
            tiny(family, dropout), args, train_dataset=questions or mixed_questions(), unlabeled_dataset=unlabeled
        )

    return make


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs `hf-mcqa ...` in this process, in the test's own folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        capsys.readouterr()
        try:
            main([str(word) for word in words])
            status = 0
        except SystemExit as exit:
            status = exit.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def questions_file(tmp_path_factory):
    return write_questions(tmp_path_factory.mktemp("data") / "questions.jsonl", mixed_questions(24))


@pytest.fixture(scope="session")
def trained_run(tiny, questions_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "run"
    flags = ["--train_file", questions_file, "--validation_file", questions_file, "--bf16", "false"]
    main(["train", "--model_name_or_path", tiny(), *flags, "--max_steps", "4", "--output_dir", str(folder)])
    return folder


@pytest.fixture
def read(tmp_path):
    """Saves text, bytes or a JSON value as a file, and reads its questions."""

    def load(content, name="quiz.csv", **flags):
        content = content if isinstance(content, str | bytes) else json.dumps(content, indent=1)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_questions(tmp_path / name, **flags)

    return load


@pytest.fixture
def real_data():
    if not REAL_DATA.is_dir():
        pytest.skip("the public data sets are not beside this checkout")
    return REAL_DATA


@pytest.fixture
def train(command, tiny, questions_file):
    """Runs `hf-mcqa train` on a tiny model, for two steps unless told otherwise. Keywords are flags; None drops one."""

    def run(*words, **flags):
        usual = {"model_name_or_path": tiny(), "train_file": questions_file, "max_steps": 2, "output_dir": "run"}
        return command("train", *as_words(usual | {"bf16": False} | flags), *words)

    return run


@pytest.fixture
def batches(monkeypatch):
    """Has an entry for each batch that has been trained on."""
    step, calls = transformers.Trainer.training_step, []

    def counted(*arguments, **keywords):
        calls.append(1)
        return step(*arguments, **keywords)

    monkeypatch.setattr(transformers.Trainer, "training_step", counted)
    return calls
