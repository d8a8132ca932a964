"""What a release stored keeps opening, answering alike and resuming. specimens/make.py made each archive."""

import json
import os
import tarfile
from pathlib import Path

import pytest
import transformers
import yaml

from hf_mcqa import MultipleChoiceArguments, MultipleChoiceTrainer
from hf_mcqa.runs.model_folder import find_saved_settings
from hf_mcqa.training.data import load_run_data

from equalities import assert_same, contents, saved_weights

ARCHIVES = sorted(Path(__file__).with_name("specimens").glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.name)
def expected(request, tmp_path):
    """Unpacks a release's specimens into the test's folder."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    for name, time in json.loads((tmp_path / "times.json").read_text()).items():
        os.utime(tmp_path / name, ns=(time, time))
    return json.loads((tmp_path / "expected.json").read_text())


def assert_holds(now, then):
    """Everything in `then` is in `now`, which may have more keys. What counts as collapsed is today's judgement, and
    intervals now end where an accuracy must."""
    if isinstance(then, dict):
        for key in then.keys() - {"collapsed", "conclusion", "interval", "difference_interval"}:
            assert_holds(now[key], then[key])
    elif isinstance(then, list):
        for ours, theirs in zip(now, then, strict=True):
            assert_holds(ours, theirs)
    else:
        assert now == pytest.approx(then, abs=1e-4)


def telling_weights(folder):
    """All but a key's bias and the one that every choice shares. Those affect nothing, so their gradient is rounding
    error, which Adam scales up."""
    weights = saved_weights(folder).items()
    return {key: weight for key, weight in weights if not key.endswith("key.bias") and weight.numel() > 1}


def test_models_indexes_and_saved_answers_give_what_they_gave(command, expected):
    assert len(expected["outputs"]) == 13
    for line, rows in expected["outputs"].items():
        assert_holds(command(*line.split()).rows, rows)


@pytest.mark.parametrize(("name", "left"), [("choice_mean", 3), ("cloze", 3), ("lora", 3), ("pet", 2)])
def test_an_interrupted_run_resumes_to_the_weights_it_was_heading_for(command, expected, batches, name, left):
    outcome = command(*expected["commands"][name].split(), "--output_dir", f"{name}-interrupted")
    assert outcome.status == 0, outcome.err
    assert len(batches) == left
    assert_same(telling_weights(f"{name}-interrupted"), telling_weights(name), 1e-3)


def test_a_finished_study_trains_nothing_again(command, expected, batches):
    report = Path("runs/study/report.json")
    before = json.loads(report.read_text())
    assert command("study", "study.yaml").status == 0
    assert not batches
    assert_holds(json.loads(report.read_text()), before)


def test_a_study_that_gets_more_seeds_goes_on_in_the_layout_it_began_with(command, expected):
    study = yaml.safe_load(Path("study.yaml").read_text())
    Path("study.yaml").write_text(yaml.safe_dump(study | {"seeds": 3}, sort_keys=False))
    assert command("study", "study.yaml").status == 0
    for setting in Path("runs/study").glob("*/seed-3"):
        assert find_saved_settings(str(setting)) == find_saved_settings(str(setting.with_name("seed-1")))
    assert list(Path("runs/study").glob("*/seed-3"))


def test_a_program_resumes_its_checkpoint_in_the_layout_it_began_with(expected, batches, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    _, *words = expected["commands"]["lora"].split()
    args = MultipleChoiceArguments.from_words([*words, "--output_dir", "lora-interrupted"])
    trainer = MultipleChoiceTrainer(args=args, train_dataset=load_run_data(args).train)
    assert trainer.model.task.name == "cloze"
    trainer.train(resume_from_checkpoint=True)
    trainer.save_model("resumed")
    assert len(batches) == 3
    assert_same(telling_weights("resumed"), telling_weights("lora"), 1e-3)


def test_pets_members_serve_a_new_classifier(command, expected, batches):
    outcome = command(*expected["commands"]["pet"].split(), "--output_dir", "pet", "--overwrite")
    assert outcome.status == 0, outcome.err
    assert len(batches) == 4


def test_an_adapter_loads_in_peft(expected, tmp_path):
    import peft

    load = transformers.AutoModelForMultipleChoice.from_pretrained
    merged = peft.PeftModel.from_pretrained(load(tmp_path / "base"), tmp_path / "lora/adapter").merge_and_unload()
    assert_same(merged.state_dict(), load(tmp_path / "lora").state_dict())


@pytest.mark.parametrize("name", ["native", "lora", "pet"])
def test_overwriting_knows_an_old_runs_files_from_the_users(command, expected, name):
    Path(name, "notes.md").write_text("mine")
    for folder in (name, "fresh"):
        assert command(*expected["commands"]["last4"].split(), "--output_dir", folder, "--overwrite").status == 0
    assert {file for file in contents(name) if not file.startswith("members")} == {"notes.md", *contents("fresh")}


def test_a_run_goes_on_for_longer(command, expected, batches):
    words = [*expected["commands"]["native"].split(), "--max_steps", 8, "--resume_from_checkpoint"]
    assert (command(*words, "--output_dir", "native").status, len(batches)) == (0, 2)
