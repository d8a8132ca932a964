"""Ctrl-C and SIGTERM end a run at a step boundary, with a checkpoint."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from transformers import TrainerCallback

from hf_mcqa.errors import Interrupted

logger = logging.getLogger(__name__)

# Processes must agree on the step to stop at, and agreeing makes them wait for each other.
_AGREE_EVERY = 10


class SaveOnSignal(TrainerCallback):
    def __init__(self, gather: Callable[[Tensor], Tensor]) -> None:
        self._gather = gather
        self._received = self._agreed = 0

    @contextmanager
    def listening(self) -> Iterator[None]:
        self._received = self._agreed = 0
        is_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
        previous = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
        if self._received:  # it came after the last step
            raise Interrupted("Interrupted. Run the same command to finish.", self._received)

    def _note(self, number: int, frame: Any) -> None:
        if self._received == number == signal.SIGINT:
            raise KeyboardInterrupt
        self._received = number
        logger.warning("Saving after this step. Press Ctrl-C again to stop at once.")

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if args.world_size == 1:
            self._agreed = self._received
        elif state.global_step % _AGREE_EVERY == 0:
            self._agreed = int(self._gather(torch.tensor([self._received], device=args.device)).max())
        if self._agreed:
            control.should_save = True

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._agreed:
            message = f"Interrupted at step {state.global_step} of {state.max_steps}. Run the same command to resume."
            raise Interrupted(message, self._agreed)
