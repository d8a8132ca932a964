"""Nothing is destroyed before its replacement is whole, and nothing of the user's ever."""

import json
import os
import shutil
import signal
import stat
from pathlib import Path
from unittest import mock

import openpyxl
import pytest
import transformers

from hf_mcqa import Predictor

from equalities import assert_same, contents, saved_weights
from tiny import SAMPLE, mixed_questions, write_questions


@pytest.fixture
def finished(command, trained_run):
    shutil.copytree(trained_run, "run")
    return contents("run")


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ({"resume_from_checkpoint": "checkpoint-5OO"}, 2),
        ({"optim": "adamw_bnb_8bit"}, 2),
        ({"lr_scheduler_type": "cosine_with_min_lr"}, 2),
        ({"metric_for_best_model": "acuracy", "eval_strategy": "epoch"}, 2),
        ({"optim": "sgd", "learning_rate": 1e30, "max_grad_norm": 0, "max_steps": 10}, 1),
    ],
)
def test_a_run_that_fails_leaves_the_one_it_was_to_replace(train, finished, flags, status):
    assert train("--overwrite", **flags).status == status
    assert contents("run") == finished


def test_a_mistyped_model_costs_pet_nothing(command, finished, questions_file):
    words = ["--task", "choices", "--method", "supervised", "--train_file", questions_file, "--output_dir", "run"]
    assert command("pet", *words, "--model_name_or_path", "./mistyped", "--overwrite").status == 2
    assert contents("run") == finished


def test_an_interrupted_replacement_leaves_the_old_run_and_resumes(train, finished, monkeypatch, batches):
    step = transformers.Trainer.training_step

    def interrupted(*arguments):
        if len(batches) == 3:
            signal.raise_signal(signal.SIGTERM)
        return step(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(transformers.Trainer, "training_step", interrupted)
        assert train("--overwrite", max_steps=6).status == 143
    assert contents("run").items() > finished.items()
    assert train("--overwrite", max_steps=6, optim="adamw_bnb_8bit").status == 2
    assert train("--overwrite", max_steps=6).status == 0
    assert len(batches) == 6
    assert train(max_steps=6, output_dir="whole").status == 0
    assert contents("run").keys() == contents("whole").keys()
    assert_same(saved_weights("run"), saved_weights("whole"), 0)


def test_a_move_into_place_that_was_cut_short_is_completed(train, monkeypatch, batches):
    assert train("--use_peft").status == 0
    replace = Path.replace

    def killed(source, target):
        if Path(target).resolve() == Path("run/model.safetensors").resolve():
            raise KeyboardInterrupt
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", killed)
        assert train("--use_peft", "--overwrite", seed=1).status == 130
    assert "holds a finished run" in train("--use_peft", seed=1).err
    assert train("--use_peft", seed=1, output_dir="whole").status == 0
    assert contents("run").keys() == contents("whole").keys()
    assert_same(saved_weights("run"), saved_weights("whole"), 0)


@pytest.mark.parametrize("words", [["run/checkpoint-4"], ["run/checkpoint-4", "--overwrite"], []])
def test_a_finished_run_trains_on_from_its_own_checkpoint(train, batches, words):
    flags = {"max_steps": None, "save_total_limit": 2, "lr_scheduler_type": "constant"}
    assert train(num_train_epochs=2, **flags).status == 0
    assert "add --resume_from_checkpoint" in train(num_train_epochs=3, **flags).err
    outcome = train("--resume_from_checkpoint", *words, num_train_epochs=3, **flags)
    assert (outcome.status, len(batches)) == (0, 6), outcome.err
    assert sorted(path.name for path in Path("run").glob("checkpoint-*")) == ["checkpoint-4", "checkpoint-6"]
    assert train(num_train_epochs=3, output_dir="whole", **flags).status == 0
    assert_same(saved_weights("run"), saved_weights("whole"), 0)


def test_overwriting_removes_the_old_runs_files_and_no_others(train, questions_file):
    assert train("--use_peft", pooling="choice_mean", test_file=questions_file, save_total_limit=2).status == 0
    for name in ("report.md", "README.md", "vocab.txt", "checkpoint-7/notes.txt", "checkpoint-best/notes.txt"):
        Path("run", name).parent.mkdir(exist_ok=True)
        Path("run", name).write_text("mine")
    shutil.copy(questions_file, "run/labelled_examples.jsonl")
    Path("run/eval_predictions.jsonl").chmod(0o600)
    mine = {name: data for name, data in contents("run").items() if data == b"mine" or "labelled" in name}
    assert train("--overwrite", train_file="run/labelled_examples.jsonl").status == 0
    assert contents("run").items() > mine.items()
    assert not [name for name in contents("run") if name.startswith(("adapter", "heads", "test_", "checkpoint-2"))]
    assert "hf-mcqa" in Path("run/README.1.md").read_text()
    assert stat.S_IMODE(Path("run/eval_predictions.jsonl").stat().st_mode) == 0o600


def test_a_runs_own_file_stays_while_it_is_an_input(command, train, tiny, questions_file):
    words = ["--task", "choices", "--method", "supervised", "--train_file", questions_file, "--max_steps", 1]
    assert command("pet", *words, "--model_name_or_path", tiny(), "--output_dir", "run").status == 0
    drawn = Path("run/labelled_examples.jsonl").read_bytes()
    assert train("--overwrite", train_file="run/labelled_examples.jsonl").status == 0
    assert Path("run/labelled_examples.jsonl").read_bytes() == drawn


def test_another_programs_files_are_set_aside_not_replaced(train):
    Path("run").mkdir()
    for name in ("config.json", "run.json"):
        Path("run", name).write_text("{}")
    assert train("--overwrite").status == 0
    assert [Path("run", name).read_text() for name in ("config.1.json", "run.1.json")] == ["{}", "{}"]
    assert len(Predictor.from_pretrained("run").predict(SAMPLE[:2])) == 2


def test_a_record_cannot_have_files_outside_its_folder_removed(train, finished):
    record = json.loads(Path("run/run.json").read_text())
    shutil.copy("run/config.json", "outside.json")
    record["files"]["../outside.json"] = record["files"]["config.json"]
    Path("run/run.json").write_text(json.dumps(record))
    assert train("--overwrite").status == 0
    assert Path("outside.json").exists()


def test_saving_over_a_model_leaves_no_part_of_it_and_never_half(trainer_for, monkeypatch):
    trainer_for(use_peft=True, pooling="last4").save_model()
    trainer = trainer_for()
    before = contents(trainer.args.output_dir)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer.processing_class, "save_pretrained", mock.Mock(side_effect=KeyboardInterrupt))
        trainer.save_model()
    assert contents(trainer.args.output_dir) == before
    trainer.save_model()
    assert not [name for name in contents(trainer.args.output_dir) if name.startswith(("adapter", "heads"))]


@pytest.mark.parametrize("name", ["q.xlsx", "./sub/../q.xlsx", "link.xlsx", "hard.xlsx"])
def test_an_output_is_never_an_input(command, trained_run, name):
    workbook = openpyxl.Workbook()
    for row in (["question", "A", "B"], ["Which?", "this", "that"]):
        workbook.active.append(row)
    workbook.create_sheet("Notes")
    workbook.save("q.xlsx")
    Path("sub").mkdir()
    Path("link.xlsx").symlink_to("q.xlsx")
    os.link("q.xlsx", "hard.xlsx")
    words = ["--model_name_or_path", trained_run, "--test_file", "q.xlsx", "--output_file", name, "--overwrite"]
    assert "also an input" in command("predict", *words).err
    assert openpyxl.load_workbook(name).sheetnames == ["Sheet", "Notes"]


@pytest.mark.parametrize(
    "line",
    [
        "predict --model_name_or_path run --test_file data --output_file data/answers.csv",
        "predict --model_name_or_path run --test_file data --output_file run/config.json --overwrite",
        "ensemble run run --output_file run/eval_predictions.jsonl --overwrite",
        "train --model_name_or_path run --train_file data --output_dir data/run --max_steps 1",
        "pretrain --model_name_or_path MASKED_LM --train_file text --max_seq_length 16 --output_dir text/run",
        "index text --output_dir text/index",
        "study study.yaml --output_dir data/study",
    ],
)
def test_nothing_is_written_over_an_input_or_where_it_would_be_read_back(command, tiny, finished, line):
    for folder in ("data", "text"):
        Path(folder).mkdir()
    write_questions(Path("data/q.jsonl"), mixed_questions())
    Path("text/a.txt").write_text("\n".join(question.stem for question in SAMPLE))
    Path("study.yaml").write_text("seeds: 1\ncommon: {model_name_or_path: run, train_file: data, max_steps: 1}")
    before = contents(".")
    outcome = command(*line.replace("MASKED_LM", tiny()).split())
    assert (outcome.status, contents(".")) == (2, before)
    assert "input" in outcome.err.splitlines()[-1]


def test_a_replaced_file_keeps_its_mode_and_its_links(command, trained_run, questions_file):
    Path("private.csv").touch(mode=0o640)
    Path("link.csv").symlink_to("private.csv")
    words = ["--model_name_or_path", trained_run, "--test_file", questions_file, "--overwrite"]
    assert command("predict", *words, "--output_file", "link.csv").status == 0
    assert "predicted" in Path("private.csv").read_text()
    assert stat.S_IMODE(Path("private.csv").stat().st_mode) == 0o640


def test_an_index_replaces_only_an_index(command):
    Path("facts.txt").write_text("Bees make honey.")
    Path("site").mkdir()
    Path("site/index.json").write_text('{"pages": []}')
    assert command("index", "facts.txt", "--output_dir", "site", "--overwrite").status == 2
    assert command("index", "facts.txt", "--output_dir", "index").status == 0
    Path("index/shard-1-notes").mkdir()
    assert command("index", "facts.txt", "--output_dir", "index", "--overwrite").status == 0
    assert Path("index/shard-1-notes").exists()


def test_a_study_trains_again_only_what_has_changed(command, tiny, questions_file, batches):
    def study(eps, *words):
        common = {"model_name_or_path": tiny(), "train_file": questions_file, "max_steps": 1}
        settings = {"plain": None, "vat": {"vat_eps": eps}}
        Path("s.json").write_text(json.dumps({"seeds": 2, "common": common, "settings": settings}))
        return command("study", "s.json", *words)

    assert (study(1).status, len(batches)) == (0, 4)
    assert "different vat_eps. --overwrite trains again" in study(2).err
    assert (study(2, "--overwrite").status, len(batches)) == (0, 6)
    assert (study(2, "--logging_steps", 7, "--ddp_timeout", 9).status, len(batches)) == (0, 6)
    Path("report.html").write_text("mine")
    assert (study(2, "--output_dir", ".").status, Path("report.html").read_text()) == (2, "mine")


@pytest.mark.parametrize(("limit", "kept"), [(1, [4]), (3, [2, 3, 4])])
def test_a_trainer_removes_only_its_own_old_checkpoints(trainer_for, tmp_path, limit, kept):
    for name in ("checkpoint-best", "checkpoint-500"):
        (tmp_path / "run" / name).mkdir(parents=True)
    trainer_for(max_steps=4, save_strategy="steps", save_steps=1, save_total_limit=limit).train()
    expected = {f"checkpoint-{name}" for name in (*kept, "best", 500)}
    assert {path.name for path in (tmp_path / "run").iterdir()} == expected
