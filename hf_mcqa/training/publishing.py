"""The part of the trainer that writes the model card, and pushes to the Hub."""

import logging
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from transformers import Trainer

from hf_mcqa.modeling.model import ChoiceModel
from hf_mcqa.runs.card import CARD_FILE, Card, is_our_card
from hf_mcqa.runs.hub import Repository
from hf_mcqa.training.arguments import MultipleChoiceArguments

logger = logging.getLogger(__name__)

_CARD_FLAGS = """learning_rate num_train_epochs max_steps per_device_train_batch_size gradient_accumulation_steps
warmup_steps weight_decay seed bf16 fp16 mlm_alpha""".split()


class PublishingTrainer(Trainer):
    args: MultipleChoiceArguments
    #: `model` without any wrapper.
    choice_model: ChoiceModel
    _repository: Repository | None = None
    _upload: Future | None = None

    def create_model_card(self, metrics: dict[str, Any] | None = None, **_: Any) -> None:
        if not self.args.should_save:
            return
        folder = Path(self.args.output_dir)
        if (folder / CARD_FILE).exists() and not is_our_card(folder / CARD_FILE):
            logger.warning("%s is not a card of ours, so it is neither replaced nor uploaded.", folder / CARD_FILE)
            return
        logged = {name: value for entry in self.state.log_history for name, value in entry.items()}
        self.card(folder, metrics or logged).write(folder)

    def card(self, folder: Path, metrics: dict[str, Any]) -> Card:
        """The card of the model that is to be in `folder`."""
        args, model, name = self.args, self.choice_model, self.hub_model_id or folder.resolve().name
        shown = list(_CARD_FLAGS)
        if args.options.uses_vat:
            shown += ["vat_eps", "vat_xi", "vat_alpha", "vat_steps", "vat_symmetric"]
        if model.has_lora:
            shown += ["lora_r", "lora_alpha"]
        settings = model.task.saved_settings() | {flag: getattr(args, flag) for flag in shown}
        data = [args.dataset_name] if args.dataset_name else args.options.train_files
        return Card(name, model.name_or_path, data, model.task.hub_tag, model.task.usage(name), settings, metrics)

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        if self.is_world_process_zero():
            self._repository = open_repository(self.args, token, private)
            self.hub_model_id = self._repository.name

    def push_checkpoint(self, folder: Path) -> None:
        if self._repository and self.args.hub_strategy != "end":
            message = f"Training in progress, step {self.state.global_step}"
            self._upload = self._repository.start_upload(folder, message)

    def wait_for_upload(self) -> None:
        if self._upload and (error := self._upload.exception()):
            logger.warning("A checkpoint could not be pushed; training goes on. %s", error)
        self._upload = None

    def push_to_hub(
        self,
        commit_message: str = "End of training",
        token: str | None = None,
        private: bool | None = None,
        **_: Any,
    ) -> None:
        """Save, then upload the model, its tokenizer, its card and its metrics; nothing else in the folder."""
        self.init_hf_repo(token, private)
        self.save_model(_internal_call=True)
        self.create_model_card()
        if self._repository:
            self._repository.upload(Path(self.args.output_dir), commit_message)


def open_repository(args: MultipleChoiceArguments, token: str | None = None, private: bool | None = None) -> Repository:
    """The Hub repository that `args` name; by default it is called after the output folder."""
    name = args.hub_model_id or Path(args.output_dir).resolve().name
    private = args.hub_private_repo if private is None else private
    return Repository(name, token or args.hub_token, private, args.hub_revision)
