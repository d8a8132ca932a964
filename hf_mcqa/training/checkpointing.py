"""The part of the trainer that writes and reads checkpoints, and pushes them to the Hub."""

import logging
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import Trainer

from hf_mcqa.errors import TrainingError
from hf_mcqa.modeling import saving
from hf_mcqa.training import hub
from hf_mcqa.training.card import write_card

logger = logging.getLogger(__name__)


class CheckpointingTrainer(Trainer):
    _upload: Future | None = None

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Trainer's goes around `_save` on XLA, and writes nothing if FSDP's checkpoints are sharded."""
        is_sharded = self.is_fsdp_enabled or self.is_deepspeed_enabled
        self._save(output_dir, self.accelerator.get_state_dict(self.model_wrapped) if is_sharded else None)
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub("Model save")

    def _save(self, output_dir: str | None = None, state_dict: dict | None = None) -> None:
        """Unlike Trainer, writes no training_args.bin: that pickle would hold the Hub token in clear."""
        if not self.args.should_save:
            return
        folder = Path(output_dir or self.args.output_dir)
        model = self.accelerator.unwrap_model(self.model, keep_torch_compile=False)
        try:
            model.save_pretrained(folder, state_dict, keep_mlm_head=self.is_in_train)
            self.processing_class.save_pretrained(folder)
        except (OSError, SafetensorError) as error:
            raise _unwritable(folder, error) from error

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        self._finish_current_push()  # saving removes the checkpoint that is being uploaded
        try:
            super()._save_checkpoint(model, trial)
        except (OSError, RuntimeError) as error:  # torch.save reports a full disk as a RuntimeError
            raise _unwritable(self.args.output_dir, error) from error

    def _save_rng_state(self, output_dir: str) -> None:
        super()._save_rng_state(output_dir)
        # trainer_state.json comes next and marks the checkpoint as whole, so every process must have written by then.
        self.accelerator.wait_for_everyone()

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        if self.is_fsdp_enabled:
            super()._load_from_checkpoint(resume_from_checkpoint, model)
        else:
            saving.restore(self.model, Path(resume_from_checkpoint))

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        # Resumed from its last step's checkpoint, Trainer would take one step more.
        if self.state.global_step < self.state.max_steps:
            super()._run_epoch(*args, **kwargs)

    def _load_best_model(self) -> None:
        self.accelerator.wait_for_everyone()
        self._load_from_checkpoint(self.state.best_model_checkpoint)

    def create_model_card(self, metrics: dict[str, Any] | None = None, **_: Any) -> None:
        if self.args.should_save:
            logged = {name: value for entry in self.state.log_history for name, value in entry.items()}
            write_card(self.model, self.args, metrics or logged, self.hub_model_id)

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        if self.is_world_process_zero():
            self.hub_model_id = hub.open_repository(self.args, token, private)

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        if self.is_world_process_zero() and self.args.hub_strategy != "end":
            message = f"Training in progress, step {self.state.global_step}"
            self._upload = hub.upload(Path(checkpoint_folder), self.hub_model_id, self.args, message)

    def _finish_current_push(self) -> None:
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
        if self.is_world_process_zero():
            hub.push_folder(Path(self.args.output_dir), self.args, commit_message, token)


def _unwritable(folder: object, error: Exception) -> TrainingError:
    return TrainingError(
        f"Cannot write to {folder}: {error}. Is the disk full? The last whole checkpoint is kept, and the same "
        "command resumes from it."
    )
