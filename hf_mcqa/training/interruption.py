"""Ctrl-C and SIGTERM end a run with a checkpoint of its last whole step.

A launcher kills its child a few seconds after it has asked it to stop. So one process does not finish its step, but
drops it: the weights do not change before the update. Several processes must agree, and stop after their step.
"""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

# Agreeing makes processes wait for each other, so quick steps do not all ask.
_SECONDS_BETWEEN_AGREEMENTS, _MOST_STEPS_BETWEEN_AGREEMENTS = 1.0, 10


class Stop(BaseException):
    """Leaves the training loop, at a moment when weights, optimizer and step count agree."""


class StopOnSignal(TrainerCallback):
    def __init__(self, args: TrainingArguments, gather: Callable[[Tensor], Tensor]) -> None:
        self._args, self._gather = args, gather
        #: The first signal's number, or 0.
        self.received = 0
        self._may_stop = False
        self._undo = ExitStack()
        self._last_agreement, self._next_agreement = (0, 0.0), 0

    @contextmanager
    def listening(self, model: nn.Module) -> Iterator[None]:
        self.received, self._may_stop = 0, False
        with self._undo as undo:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    undo.callback(signal.signal, number, signal.signal(number, self._note) or signal.SIG_DFL)
            if self._args.device.type == "cpu" and not self._args.torch_compile:
                for norm in (module for module in model.modules() if isinstance(module, nn.LayerNorm)):
                    undo.enter_context(norm.register_forward_hook(_let_signals_in))
            undo.callback(self._hold)
            yield

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """A signal that comes in this block takes effect after it."""
        could_stop, self._may_stop = self._may_stop, False
        yield
        if could_stop:
            self._release()

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._last_agreement, self._next_agreement = (state.global_step, time.monotonic()), state.global_step + 1
        self._release()

    def on_step_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._release()

    def on_pre_optimizer_step(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self._hold()

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        ends_epoch = args.eval_strategy == "epoch" and float(state.epoch).is_integer()
        if args.metric_for_best_model and (control.should_evaluate or ends_epoch):
            return  # the result depends on this evaluation, which a resumed run would not repeat
        if args.world_size > 1 and state.global_step >= self._next_agreement:
            self._agree(state.global_step)
        self._release()
        if control.should_training_stop:  # the best checkpoint is about to be loaded
            self._hold()

    def _note(self, number: int, frame: Any) -> None:
        if self.received == number == signal.SIGINT:
            raise KeyboardInterrupt
        if not self.received and hasattr(signal, "SIGCHLD"):
            # PyTorch would raise wherever we are, the save included, if the signal has killed a loader's worker.
            self._undo.callback(signal.signal, signal.SIGCHLD, signal.signal(signal.SIGCHLD, signal.SIG_DFL))
        self.received = self.received or number
        if self._may_stop:
            self._release()

    def _hold(self) -> None:
        self._may_stop = False

    def _release(self) -> None:
        """From now on a signal stops a single process at once; one that has already come does so now."""
        self._may_stop = self._args.world_size == 1
        if self._may_stop and self.received:
            self._hold()
            raise Stop

    def _agree(self, step: int) -> None:
        last_step, last_time = self._last_agreement
        self._last_agreement = step, time.monotonic()
        steps_a_second = (step - last_step) / max(time.monotonic() - last_time, 1e-3)
        wait = min(int(_SECONDS_BETWEEN_AGREEMENTS * steps_a_second), _MOST_STEPS_BETWEEN_AGREEMENTS)
        signals, waits = self._gather(torch.tensor([[self.received, wait]], device=self._args.device)).T.tolist()
        self._next_agreement = step + min(waits)
        if any(signals):
            self.received = max(signals)
            raise Stop


def _let_signals_in(module: nn.Module, inputs: Any, output: Tensor) -> None:
    """Have the backward pass call into Python here, since a signal is handled only while Python runs."""
    if output.requires_grad:
        output.register_hook(lambda gradient: None)


def outlive_signals(worker: int) -> None:
    """Keep a data loader's worker alive when the whole job is signalled, so that its death does not break the save."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if not hasattr(signal, "sigwaitinfo"):  # macOS and Windows
        return

    def leave_when_the_parent_asks() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=leave_when_the_parent_asks, daemon=True).start()
