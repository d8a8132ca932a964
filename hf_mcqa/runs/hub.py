"""The Hugging Face Hub: private unless asked, and only the files that make up a model."""

import json
from collections.abc import Collection
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi, get_token

from hf_mcqa.errors import SettingsError, TrainingError
from hf_mcqa.runs.answers import RESULTS_FILE
from hf_mcqa.runs.card import CARD_FILE, is_local, is_our_card
from hf_mcqa.runs.model_folder import ADAPTER_CONFIG, DECODER_ADAPTER_CONFIG, SETTINGS_FILE, model_files

#: Which of these a repository has decides how its model is loaded, so an earlier model's must not stay.
_DECIDING_FILES = ("config.json", DECODER_ADAPTER_CONFIG, SETTINGS_FILE)


class Repository:
    """A repository that we may write to. Opening it creates it, and its branch, if need be."""

    def __init__(self, name: str, token: str | None, private: bool | None, revision: str | None) -> None:
        token = token or get_token()
        if not token:
            raise SettingsError("--push_to_hub needs a login. Run `hf auth login`, or set HF_TOKEN.")
        self._api, self._revision = HfApi(token=token), revision
        try:
            self.name = self._api.create_repo(name, private=private is not False, exist_ok=True).repo_id
            self._api.auth_check(self.name, write=True)  # create_repo accepts a repository that it can only read
            if revision not in (None, "main"):
                self._api.create_branch(self.name, branch=str(revision), exist_ok=True)
        except Exception as error:  # the client raises its HTTP library's errors as well as its own
            raise SettingsError(
                f"Cannot write to the Hub repository {name}: {error}\nCheck the name, and that the token may write."
            ) from error

    def start_upload(self, folder: Path, message: str, only: Collection[str] | None = None) -> Future[Any]:
        """Upload the model in `folder`, in the background. `only` narrows the files to those of these names."""

        def commit() -> None:
            additions = _additions(folder, only, self.name)
            absent = set(_DECIDING_FILES) - {addition.path_in_repo for addition in additions}
            stale = [name for name in sorted(absent) if self._api.file_exists(self.name, name, revision=self._revision)]
            operations: list[CommitOperation] = [*additions, *map(CommitOperationDelete, stale)]
            self._api.create_commit(self.name, operations, commit_message=message, revision=self._revision)

        return self._api.run_as_future(commit)

    def upload(self, folder: Path, message: str, only: Collection[str] | None = None) -> None:
        if error := self.start_upload(folder, message, only).exception():
            raise TrainingError(
                f"The upload failed: {error}\nThe model is safe in {folder}. Run the same command to retry."
            )


def _additions(folder: Path, only: Collection[str] | None, repository: str) -> list[CommitOperationAdd]:
    files = [*model_files(folder), *folder.glob(RESULTS_FILE), *filter(is_our_card, [folder / CARD_FILE])]
    additions = []
    for file in files:
        name = file.relative_to(folder).as_posix()
        if only is not None and name not in only:
            continue
        if name == ADAPTER_CONFIG:
            additions.append(CommitOperationAdd(name, _without_local_path(file, None)))
        elif name == DECODER_ADAPTER_CONFIG:  # a local model under it is uploaded with the last commit
            additions.append(CommitOperationAdd(name, _without_local_path(file, repository)))
        else:
            additions.append(CommitOperationAdd(name, file))
    return additions


def _without_local_path(adapter_config: Path, stand_in: str | None) -> bytes:
    """An adapter's configuration without a local base model's path, which says more about its owner than it should."""
    config = json.loads(adapter_config.read_text(encoding="utf-8"))
    if is_local(config.get("base_model_name_or_path") or "."):
        config["base_model_name_or_path"] = stand_in
    return json.dumps(config, indent=2).encode()
