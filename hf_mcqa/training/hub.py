"""The Hugging Face Hub: private unless asked, and only the files that make up a model."""

from concurrent.futures import Future
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, get_token

from hf_mcqa.errors import SettingsError, TrainingError
from hf_mcqa.inference.results import RESULTS_FILE
from hf_mcqa.modeling.saving import MODEL_FILES

CARD_FILE = "README.md"


def open_repository(args: Any, token: str | None = None, private: bool | None = None) -> str:
    """Create the repository if need be, which also proves the login. Returns its full name."""
    token = token or args.hub_token or get_token()
    if not token:
        raise SettingsError("--push_to_hub needs a login. Run `hf auth login`, or set HF_TOKEN.")
    name = args.hub_model_id or Path(args.output_dir).resolve().name
    private = (args.hub_private_repo if private is None else private) is not False
    try:
        return HfApi(token=token).create_repo(name, private=private, exist_ok=True).repo_id
    except Exception as error:  # the client raises its HTTP library's errors as well as its own
        raise SettingsError(f"Cannot open the Hub repository {name}: {error}") from error


def upload(folder: Path, repository: str, args: Any, message: str, token: str | None = None) -> Future:
    """Start an upload in the background."""
    return HfApi(token=token or args.hub_token).upload_folder(
        repo_id=repository,
        folder_path=folder,
        commit_message=message,
        revision=args.hub_revision,
        allow_patterns=[*MODEL_FILES, CARD_FILE, RESULTS_FILE],
        run_as_future=True,
    )


def push_folder(folder: Path, args: Any, message: str = "End of training", token: str | None = None) -> None:
    if error := upload(folder, open_repository(args, token), args, message, token).exception():
        raise TrainingError(
            f"The upload failed: {error}\nThe model is safe in {folder}. Run the same command to retry."
        )
