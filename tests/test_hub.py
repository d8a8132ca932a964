"""The real huggingface_hub client against a loopback server."""

import re
import threading

import pytest
from huggingface_hub import constants

from hf_mcqa import Predictor
from hf_mcqa.errors import SettingsError
from hf_mcqa.modeling.adapters import Base

from hub_server import Hub
from tiny import class_questions, cloze_questions, mixed_questions, write_questions

TOKEN = "hf_not_a_real_token"


@pytest.fixture(scope="module")
def server():
    """One for all tests, since transformers keeps a client for the first address it sees."""
    with Hub() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def hub(server, monkeypatch, tmp_path):
    server.reset()
    # The library reads its environment variables once, on import.
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", server.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.delenv("HF_TOKEN", raising=False)
    return server


@pytest.fixture
def push(command, tiny, tmp_path):
    def run(*flags, questions=mixed_questions):
        file = write_questions(tmp_path / "q.jsonl", questions(12))
        words = ["--train_file", file, "--max_steps", 4, "--save_steps", 2, "--push_to_hub", "--output_dir", "model"]
        return command("train", "--model_name_or_path", tiny(), *words, *flags)

    return run


@pytest.mark.parametrize(
    ("flags", "questions"),
    [
        ([], mixed_questions),
        (["--layout", "joint", "--use_peft"], mixed_questions),
        ([], cloze_questions),
        (["--layout", "text"], class_questions),
    ],
)
def test_a_pushed_model_is_private_clean_and_loads_back_by_name(hub, push, tmp_path, capsys, flags, questions):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/.env").write_text("SECRET=1")
    outcome = push("--hub_token", TOKEN, "--overwrite", *flags, questions=questions)
    assert outcome.status == 0, outcome.err
    assert all(repository.get("private") or repository.get("visibility") == "private" for repository in hub.created)
    assert hub.commits == ["Training in progress, step 2", "Training in progress, step 4", "End of training"]
    assert {"README.md", "all_results.json", "config.json"} <= hub.files.keys()
    assert not [name for name in hub.files if re.search(r"env|predictions|\.bin|\.pt|\.npz|run\.json", name)]
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and TOKEN.encode() in file.read_bytes()]
    assert not [name for name, data in hub.files.items() if str(tmp_path.parent).encode() in data]

    local, remote = (Predictor.from_pretrained(name).predict(questions()) for name in (tmp_path / "model", "me/model"))
    assert local == remote
    exec(re.search(r"```python\n(.*?)```", hub.files["README.md"].decode(), re.DOTALL)[1], {})
    assert re.search(r"^(water|trees) \[[\d.e-]+, [\d.e-]+\]$|'label': '[xy]'", capsys.readouterr().out, re.MULTILINE)


def test_a_decoders_adapter_is_pushed_with_a_local_model_under_it_but_without_its_shots(hub, push, tiny, tmp_path):
    outcome = push("--hub_token", TOKEN, "--model_name_or_path", tiny("llama"), "--num_shots", 1)
    assert outcome.status == 0, outcome.err
    assert not [name for name, data in hub.files.items() if str(tmp_path.parent).encode() in data or "shots" in name]
    with pytest.raises(SettingsError, match="Name a --shots_file"):
        Predictor.from_pretrained("me/model")
    local, remote = (Predictor.from_pretrained(name, num_shots=0) for name in (tmp_path / "model", "me/model"))
    assert local.predict(mixed_questions()) == remote.predict(mixed_questions())


def test_an_earlier_model_in_the_repository_does_not_pass_for_part_of_a_new_one(hub, trainer_for, tiny):
    for lora in (False, True, False):
        trainer = trainer_for("llama", use_peft=lora, max_steps=2, learning_rate=1e-2, hub_model_id="model")
        trainer.model.base = Base(tiny("llama"), "main")
        trainer.train()
        trainer.push_to_hub(token=TOKEN)
        assert ("adapter_config.json" in hub.files, "config.json" in hub.files) == (lora, not lora)


def test_a_missing_login_fails_before_training(hub, push, tmp_path):
    outcome = push()
    assert (outcome.status, hub.created) == (2, [])
    assert "needs a login" in outcome.err
    assert not (tmp_path / "model").exists()


def test_a_failed_upload_loses_nothing_and_can_be_repeated(hub, push):
    hub.refuses_commits = True
    failed = push("--hub_token", TOKEN)
    assert failed.status == 1
    assert "The model is safe" in failed.err
    hub.refuses_commits = False
    repeated = push("--hub_token", TOKEN)
    assert (repeated.status, hub.commits) == (0, ["End of training"])
    assert "pair layout" not in repeated.err


def test_a_token_that_cannot_write_fails_before_training(hub, push, batches):
    hub.is_read_only = True
    outcome = push("--hub_token", TOKEN)
    assert (outcome.status, batches) == (2, [])
    assert "Cannot write to the Hub repository" in outcome.err


def test_a_new_revision_is_created(hub, push):
    assert push("--hub_token", TOKEN, "--hub_revision", "trial").status == 0
    assert (hub.branches, hub.commits[-1]) == ({"main", "trial"}, "End of training")


def test_the_users_files_are_not_uploaded_whatever_their_names(hub, push, tmp_path):
    (tmp_path / "model").mkdir()
    for name in ("README.md", "vocab.json"):
        (tmp_path / "model" / name).write_text("private notes")
    assert push("--hub_token", TOKEN, "--overwrite").status == 0
    assert b"private notes" not in hub.files.values()
    assert {repository["name"] for repository in hub.created} == {"model"}
