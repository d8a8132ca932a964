"""The part of the trainer that writes and reads checkpoints.

Trainer has no public hooks for this, so all its private methods that we override are here. A test holds each against
the installed transformers.
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from torch import nn
from transformers import TrainerState

from hf_mcqa.errors import SettingsError, TrainingError
from hf_mcqa.modeling import saving
from hf_mcqa.runs.checkpoints import STATE_FILE, checkpoints, find_flaw, last_whole_checkpoint
from hf_mcqa.training.interruption import StopOnSignal
from hf_mcqa.training.publishing import PublishingTrainer


class CheckpointingTrainer(PublishingTrainer):
    signals: StopOnSignal
    #: The step that needs no further checkpoint; None once the best checkpoint has taken the last step's place.
    _saved_step: int | None = 0
    #: The checkpoints of this run, the latest first, and how many to keep.
    _own_checkpoints: Sequence[Path] = ()
    _checkpoint_limit: int | None = None

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Save the model and its tokenizer. Unlike Trainer's, it also works on XLA and with FSDP's sharded checkpoints,
        and writes no training_args.bin: that pickle would hold the Hub token in clear."""
        state_dict = self.accelerator.get_state_dict(self.model_wrapped) if self.is_fsdp_enabled else None
        folder = Path(output_dir or self.args.output_dir).expanduser()
        is_checkpoint = folder.name == f"checkpoint-{self.state.global_step}"
        if self.args.should_save:
            try:
                with saving.replacing_model(folder) as scratch:
                    self.choice_model.save_pretrained(scratch, state_dict, is_checkpoint=is_checkpoint)
                    self.processing_class.save_pretrained(scratch)
            except (OSError, SafetensorError) as error:
                raise _unwritable(folder, error) from error
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub("Model save")

    def _save_checkpoint(self, model: nn.Module, trial: object) -> None:
        with self.signals.deferred():
            self.wait_for_upload()  # saving removes the checkpoint that is being uploaded
            try:
                super()._save_checkpoint(model, trial)
            except (OSError, RuntimeError) as error:  # torch.save reports a full disk as a RuntimeError
                raise _unwritable(self.args.output_dir, error) from error
            if not self.args.save_only_model:
                self._saved_step = self.state.global_step
            latest = Path(self.args.output_dir, f"checkpoint-{self.state.global_step}")
            self._own_checkpoints = [latest, *(path for path in self._own_checkpoints if path != latest)]
            self._remove_old_checkpoints(keep=[latest])

    def _remove_old_checkpoints(self, keep: list[Path]) -> None:
        """Keep these, the best one, and the latest others up to the limit."""
        if not (self._checkpoint_limit and self._checkpoint_limit > 0 and self.args.should_save):
            return
        kept = {path.resolve() for path in keep}
        if self.state.best_model_checkpoint:
            kept.add(Path(self.state.best_model_checkpoint).resolve())
        for path in self._own_checkpoints:
            if len(kept) < self._checkpoint_limit:
                kept.add(path.resolve())
            elif path.resolve() not in kept:
                shutil.rmtree(path, ignore_errors=True)

    @contextmanager
    def checkpointing(self, resume_from: str | Path | bool | None) -> Iterator[str | None]:
        """The context of one `train()`. Gives the folder that `resume_from` means, checked: Trainer would pass over any
        file that it lacks. Old checkpoints are ours to remove: Trainer would take any folder with such a name."""
        checkpoint = None
        if resume_from is True:
            checkpoint = self.last_checkpoint()
            if checkpoint is None:
                raise SettingsError(f"{self.args.output_dir} holds no whole checkpoint to resume from.")
        elif resume_from:
            checkpoint = Path(resume_from).expanduser()
        self._saved_step, self._own_checkpoints = 0, []
        if checkpoint:
            if flaw := find_flaw(checkpoint, self._checkpoint_files()):
                raise SettingsError(f"Cannot resume from {checkpoint}: {flaw}.")
            self._saved_step = TrainerState.load_from_json(checkpoint / STATE_FILE).global_step
            if checkpoint.parent.resolve() == Path(self.args.output_dir).resolve():
                self._own_checkpoints = checkpoints(checkpoint.parent)
        self._checkpoint_limit = self.args.save_total_limit
        with self._overriding(save_total_limit=None):
            yield str(checkpoint) if checkpoint else None
        self.wait_for_upload()

    def save_resumable_checkpoint(self) -> None:
        """Make sure that the current step has a checkpoint to go on from, whatever the flags say about saving."""
        if self._saved_step not in (None, self.state.global_step):
            with self._overriding(save_only_model=False, push_to_hub=False):
                self._save_checkpoint(self.model_wrapped, None)

    @contextmanager
    def _overriding(self, **flags: Any) -> Iterator[None]:
        usual = {name: getattr(self.args, name) for name in flags}
        self.args.__dict__.update(flags)
        try:
            yield
        finally:
            self.args.__dict__.update(usual)

    def last_checkpoint(self) -> Path | None:
        """The latest checkpoint in `output_dir` that training can go on from."""
        return last_whole_checkpoint(Path(self.args.output_dir), self._checkpoint_files())

    def _checkpoint_files(self) -> list[str]:
        """Patterns for the files that resuming needs."""
        patterns = [*saving.weight_files(self.choice_model), "optimizer*", "scheduler.pt"]
        if self.is_fsdp_enabled:
            patterns.append("pytorch_model_fsdp*")
        if self.accelerator.scaler and not self.args.chose_fp16:  # else the run may have begun in fp32
            patterns.append("scaler.pt")
        if self.args.world_size == 1:
            return [*patterns, "rng_state.pth"]
        return patterns + [f"rng_state_{process}.pth" for process in range(self.args.world_size)]

    def _save_rng_state(self, output_dir: str) -> None:
        super()._save_rng_state(output_dir)
        # trainer_state.json comes next and marks the checkpoint as whole, so every process must have written by then.
        self.accelerator.wait_for_everyone()

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: nn.Module | None = None) -> None:
        if self.is_fsdp_enabled:
            super()._load_from_checkpoint(resume_from_checkpoint, model)
        else:
            saving.restore(self.choice_model, Path(resume_from_checkpoint))

    def _load_best_model(self) -> None:
        self.accelerator.wait_for_everyone()
        self._load_from_checkpoint(self.state.best_model_checkpoint)
        self._saved_step = None
        self.accelerator.wait_for_everyone()
        self._remove_old_checkpoints(keep=[])

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        self.push_checkpoint(Path(checkpoint_folder))


def _unwritable(folder: object, error: Exception) -> TrainingError:
    return TrainingError(
        f"Cannot write to {folder}: {error}. Is the disk full? The last whole checkpoint is kept, and the same "
        "command resumes from it."
    )
