"""Stopping a run that has diverged or collapsed, before it costs more time or is taken for a result."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import TrainerCallback

from hf_mcqa.encoding.batches import Batch
from hf_mcqa.errors import TrainingError
from hf_mcqa.modeling.devices import run_pending

# Reading the sums makes a GPU wait, so it is done seldom.
_CHECK_EVERY = 10
# A fresh head starts at chance, and may stay there well into the run.
_GRACE_SHARE, _GRACE_STEPS = 0.4, 200
_WINDOW_SHARE, _WINDOW_STEPS = 0.1, 50
_AT_CHANCE, _NEAR_UNIFORM = 0.005, 0.05


class HealthCheck(TrainerCallback):
    """Sums, on the device: the loss, its gain over guessing, the top probability's lead over uniform, questions."""

    def __init__(self, device: torch.device, add_across_processes: Callable[[Tensor], Tensor]) -> None:
        self._sums = torch.zeros(4, device=device)
        self._add_across_processes = add_across_processes
        self._recent: deque[tuple[int, list[float]]] = deque()

    def observe(self, loss: Tensor, scores: Tensor | None, batch: Batch) -> None:
        self._sums[0] += loss.detach()
        if scores is not None:
            choices, targets = batch["choice_mask"].sum(-1), batch["targets"]
            labelled, log_p = targets.sum(-1), scores.detach().log_softmax(-1)
            gain = (targets * log_p).sum(-1) + labelled * choices.log()
            lead = labelled * (log_p.amax(-1).exp() - 1 / choices)
            self._sums[1:] += torch.stack([gain.sum(), lead.sum(), labelled.sum()])

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._sums.zero_()
        self._recent.clear()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        step = state.global_step
        if step % _CHECK_EVERY and not (control.should_save or control.should_training_stop or control.should_evaluate):
            return
        run_pending(args.device)
        loss, *sums = self._add_across_processes(self._sums).tolist()
        self._sums.zero_()
        run_pending(args.device)
        if not math.isfinite(loss):
            cause = "fp16 overflowed (try --bf16), or " if args.fp16 else ""
            raise TrainingError(
                f"The loss is not finite at step {step}. Most likely {cause}--learning_rate "
                f"({args.learning_rate:g}){' or --vat_eps' if args.uses_vat else ''} is too large."
            )
        self._recent.append((step, sums))
        start = step - max(_WINDOW_STEPS, _WINDOW_SHARE * state.max_steps)
        while len(self._recent) > 1 and self._recent[1][0] <= start:
            self._recent.popleft()
        is_due = step >= max(_GRACE_STEPS, _GRACE_SHARE * state.max_steps) or step == state.max_steps
        if args.stop_on_collapse and is_due and self._recent[0][0] <= start:
            gain, lead, count = map(sum, zip(*(sums for _, sums in self._recent), strict=True))
            if count and gain < _AT_CHANCE * count and lead < _NEAR_UNIFORM * count:
                raise Collapsed(
                    f"The run has collapsed: at step {step} all choices score alike and the loss is at chance. Try a "
                    f"lower --learning_rate (it was {args.learning_rate:g}), --pooling choice_mean, --vat_eps or "
                    "another --seed, and check the labels. --stop_on_collapse false trains on regardless."
                )


class Collapsed(TrainingError):
    """The model gives every choice the same score."""
