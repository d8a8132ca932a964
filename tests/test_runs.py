"""A run is never lost, never silently changed, and never taken for finished when it is not."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
import torch
from filelock import FileLock

from hf_mcqa import McqaError
from hf_mcqa.cli import main

from equalities import assert_same, saved_weights
from tiny import mixed_questions, write_questions

STEPS = 40


@pytest.fixture(scope="module")
def words(tiny, questions_file):
    flags = f"--max_steps {STEPS} --per_device_train_batch_size 2 --gradient_accumulation_steps 2"
    flags += " --vat_eps 1 --mlm_alpha 0.1 --stop_on_collapse false"
    files = [
        "--train_file",
        questions_file,
        "--unlabeled_file",
        questions_file,
        "--model_name_or_path",
        tiny("bert", 0.1),
    ]
    return ["train", *files, *flags.split(), "--pooling", "choice_mean", "--eval_strategy", "epoch", "--bf16", "false"]


@pytest.fixture(scope="module")
def uninterrupted(words, tmp_path_factory):
    folder = tmp_path_factory.mktemp("uninterrupted")
    main([*words, "--output_dir", str(folder)])
    return saved_weights(folder)


def start(words, folder, **options):
    command = [sys.executable, "-m", "hf_mcqa", *words, "--output_dir", str(folder), "--save_steps", "4"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options)


def kill_after(process, path, number):
    while not path.exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.001)
    process.send_signal(number)
    return process.communicate()[1]


@pytest.fixture(scope="module")
def unfinished(words, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unfinished")
    process = start(words, folder)
    err = kill_after(process, folder / "checkpoint-4/trainer_state.json", signal.SIGTERM)
    assert process.returncode == 128 + signal.SIGTERM
    assert "Run the same command to resume" in err
    assert "Traceback" not in err
    assert not (folder / "all_results.json").exists()
    return folder


def assert_resumes(command, words, folder, uninterrupted):
    outcome = command(*words, "--output_dir", folder)
    assert outcome.status == 0, outcome.err
    assert "Resuming from" in outcome.err
    assert_same(saved_weights(folder), uninterrupted, tolerance=0)
    assert not list(folder.glob("checkpoint-*"))


def test_sigterm_saves_and_the_same_command_ends_with_the_same_weights(
    command, words, unfinished, uninterrupted, tmp_path
):
    assert_resumes(command, words, shutil.copytree(unfinished, tmp_path / "run"), uninterrupted)
    assert_resumes(command, [*words, "--overwrite"], shutil.copytree(unfinished, tmp_path / "again"), uninterrupted)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_signal_in_the_middle_of_a_save_costs_nothing(command, words, uninterrupted, tmp_path, number, status):
    process = start(words, tmp_path / "run")
    kill_after(process, tmp_path / "run/checkpoint-12", number)
    assert process.returncode == status
    assert_resumes(command, words, tmp_path / "run", uninterrupted)


def test_a_full_disk_keeps_the_checkpoint_before(command, words, unfinished, uninterrupted, tmp_path):
    folder = shutil.copytree(unfinished, tmp_path / "run")
    room = next(folder.glob("checkpoint-*/optimizer.pt")).stat().st_size * 3 // 4
    process = start(words, folder, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))
    err = process.communicate()[1]
    assert process.returncode == 1
    assert "Is the disk full?" in err
    assert len(list(folder.glob("checkpoint-*"))) == 2
    assert_resumes(command, words, folder, uninterrupted)


def test_changed_settings_or_data_never_resume(command, words, unfinished, tmp_path):
    other = write_questions(tmp_path / "other.jsonl", mixed_questions(23))
    other_data = [*words]
    other_data[words.index("--unlabeled_file") + 1] = other
    for changed, name in (([*words, "--vat_eps", "2"], "vat_eps"), (other_data, "unlabeled data")):
        outcome = command(*changed, "--output_dir", unfinished)
        assert outcome.status == 2
        assert f"unfinished run with a different {name}" in outcome.err


def test_two_runs_never_share_a_folder(command, words, unfinished):
    with FileLock(unfinished / ".lock"):
        assert "Another run is writing" in command(*words, "--output_dir", unfinished).err


def test_nothing_is_overwritten_unless_asked(command, tiny, trained_run, tmp_path):
    words = ["train", "--model_name_or_path", tiny(), "--max_steps", 1, "--output_dir", "run"]
    (tmp_path / "run").mkdir()
    (tmp_path / "run/notes.txt").write_text("mine")
    assert "holds other files, such as notes.txt" in command(*words).err
    shutil.copytree(trained_run, tmp_path / "run", dirs_exist_ok=True)
    before = (trained_run / "model.safetensors").read_bytes()
    assert "holds a finished run" in command(*words).err
    assert command(*words, "--overwrite", "--max_seq_length", 9_999).status == 2
    assert command(*words, "--overwrite", "--model_name_or_path", "run").status == 2
    assert (tmp_path / "run/model.safetensors").read_bytes() == before
    assert command(*words, "--overwrite").status == 0
    assert (tmp_path / "run/model.safetensors").read_bytes() != before
    assert (tmp_path / "run/notes.txt").read_text() == "mine"


def test_a_run_killed_after_its_last_step_takes_no_further_one(command, words, uninterrupted, tmp_path):
    assert command(*words, "--output_dir", "run", "--save_total_limit", 2).status == 0
    record = tmp_path / "run/run.json"
    record.write_text(record.read_text().replace("finished", "started"))
    assert_resumes(command, words, tmp_path / "run", uninterrupted)


def test_another_programs_checkpoint_is_never_resumed(command, words, unfinished, tmp_path):
    shutil.copytree(unfinished, tmp_path / "run", ignore=shutil.ignore_patterns("run.json"))
    outcome = command(*words, "--max_steps", 1, "--output_dir", "run", "--overwrite")
    assert outcome.status == 0
    assert "Resuming" not in outcome.err


@pytest.mark.parametrize("name", ["heads.safetensors", "model.safetensors", "optimizer.pt", "scheduler.pt"])
@pytest.mark.parametrize("flaw", ["missing", "cut"])
def test_a_checkpoint_that_lacks_a_file_is_never_resumed(command, words, unfinished, uninterrupted, name, flaw):
    (checkpoint,) = shutil.copytree(unfinished, Path("run")).glob("checkpoint-*")
    (checkpoint / name).unlink() if flaw == "missing" else os.truncate(checkpoint / name, 200)
    named = command(*words, "--output_dir", "other", "--resume_from_checkpoint", checkpoint)
    assert named.status == 2
    assert f"Cannot resume from {checkpoint}" in named.err
    if name == "heads.safetensors":
        assert "starts again from step 0" in command(*words, "--output_dir", "run").err
        assert_same(saved_weights("run"), uninterrupted, tolerance=0)


@pytest.mark.parametrize("flags", [{"pooling": "last4"}, {"use_peft": True}, {"model_name_or_path": "albert"}])
def test_another_models_checkpoint_is_refused(train, tiny, flags):
    assert (
        train(
            save_total_limit=2, output_dir="first", **{k: tiny(v) if v == "albert" else v for k, v in flags.items()}
        ).status
        == 0
    )
    outcome = train(max_steps=4, resume_from_checkpoint="first/checkpoint-2")
    assert (outcome.status, "Cannot resume" in outcome.err) == (2, True)


def test_save_only_model_still_resumes_after_a_signal_and_says_when_it_cannot(command, words, uninterrupted, tmp_path):
    words = [*words, "--save_only_model"]
    kill_after(start(words, tmp_path / "run"), tmp_path / "run/checkpoint-4/trainer_state.json", signal.SIGTERM)
    assert_resumes(command, words, tmp_path / "run", uninterrupted)
    kill_after(start(words, tmp_path / "killed"), tmp_path / "killed/checkpoint-8", signal.SIGKILL)
    assert "starts again from step 0" in command(*words, "--output_dir", "killed").err


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, 0), (signal.SIGTERM, 2)])
def test_the_launcher_does_not_kill_a_slow_step_before_it_has_saved(command, words, uninterrupted, number, workers):
    launcher = [sys.executable, "-m", "accelerate.commands.launch", Path(__file__).with_name("slow_steps.py")]
    line = [*launcher, *words, "--output_dir", "run", "--dataloader_num_workers", str(workers)]
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job inherits ignoring it
    process = subprocess.Popen(line, stderr=subprocess.PIPE, text=True, start_new_session=True, preexec_fn=heed_ctrl_c)
    process.send_signal = lambda number: os.killpg(process.pid, number)  # as a terminal or a scheduler does
    err = kill_after(process, Path("slow"), number)
    assert "Interrupted at step 2 of" in err
    assert "Traceback" not in err
    assert_resumes(command, words, Path("run"), uninterrupted)


def test_a_signal_does_not_wait_for_the_backward_pass(trainer_for):
    trainer = trainer_for(max_steps=3)
    layers, reached = trainer.model.network.bert.encoder.layer, []

    def signal_in_the_second_step(gradient):
        if trainer.state.global_step == 1:
            os.kill(os.getpid(), signal.SIGTERM)

    layers[-1].output.dense.weight.register_hook(signal_in_the_second_step)
    layers[0].output.dense.weight.register_hook(lambda _: reached.append(trainer.state.global_step))
    with pytest.raises(McqaError, match="Interrupted at step 1 of 3"):
        trainer.train()
    assert reached == [0]
    assert not torch.is_autocast_enabled("cpu")
