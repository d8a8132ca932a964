"""A run is never lost, never silently changed, and never taken for finished when it is not."""

import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest
from filelock import FileLock
from safetensors.torch import load_file

from hf_mcqa.cli import main

from equalities import assert_same
from tiny import mixed_questions, write_questions

STEPS = 40


@pytest.fixture(scope="module")
def words(tiny, questions_file):
    flags = f"--max_steps {STEPS} --per_device_train_batch_size 2 --gradient_accumulation_steps 2"
    flags += " --vat_eps 1 --mlm_alpha 0.1"
    files = [
        "--train_file",
        questions_file,
        "--unlabeled_file",
        questions_file,
        "--model_name_or_path",
        tiny("bert", 0.1),
    ]
    return ["train", *files, *flags.split(), "--pooling", "choice_mean", "--eval_strategy", "epoch", "--bf16", "false"]


def weights(folder):
    return load_file(folder / "model.safetensors") | load_file(folder / "heads.safetensors")


@pytest.fixture(scope="module")
def uninterrupted(words, tmp_path_factory):
    folder = tmp_path_factory.mktemp("uninterrupted")
    main([*words, "--output_dir", str(folder)])
    return weights(folder)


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
    assert_same(weights(folder), uninterrupted, tolerance=0)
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
    for change, name in ((["--vat_eps", "2"], "vat_eps"), (["--unlabeled_file", other], "unlabeled data")):
        outcome = command(*words, *change, "--output_dir", unfinished)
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


def test_a_collapsed_run_does_not_end_as_a_success(command, tiny, tmp_path):
    (tmp_path / "alike.csv").write_text("question,A,B,answer\nWhich?,same,same,A\nWhat?,same,same,B\n")
    outcome = command(
        "train", "--model_name_or_path", tiny(), "--train_file", "alike.csv", "--max_steps", 60, "--output_dir", "run"
    )
    assert outcome.status == 1
    assert "collapsed" in outcome.err
    assert not (tmp_path / "run/all_results.json").exists()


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
