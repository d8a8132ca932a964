"""Dropout masks that can be drawn again."""

import numpy as np
import torch


class DropoutSeeds:
    """Seeds each batch's masks from (seed, step, batch, process).

    VAT's passes then see the clean pass's masks, without which its KL would be above 0 with no perturbation at all; and
    a resumed run sees the masks it would have seen.
    """

    def __init__(self, device: torch.device, seed: int, process: int) -> None:
        self.device, self._entropy = device, (seed, process)
        self._step, self._batch, self.seed = -1, 0, seed

    def next_batch(self, step: int) -> None:
        self._step, self._batch = step, self._batch + 1 if step == self._step else 0
        self.seed = int(np.random.SeedSequence((*self._entropy, step, self._batch)).generate_state(1)[0])

    def rewind(self) -> None:
        """Make the next forward pass draw this batch's masks."""
        if self.device.type == "cpu":
            torch.default_generator.manual_seed(self.seed)
        elif self.device.type == "xla":
            import torch_xla

            torch_xla.manual_seed(self.seed)
        else:
            torch.get_device_module(self.device).manual_seed(self.seed)
