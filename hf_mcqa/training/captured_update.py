"""Clipping and the optimizer's step as CUDA graphs. In Python, each walks every weight several times."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.optimizer import AcceleratedOptimizer
from torch import Tensor, nn

from hf_mcqa.training.capture import Graph


def is_capturable(optimizer: AcceleratedOptimizer) -> bool:
    """Whether it is the default optimizer, and fp16's scaler has no say in its step."""
    is_fused = all(group.get("fused") for group in optimizer.param_groups)
    return type(optimizer.optimizer) is torch.optim.AdamW and is_fused and optimizer.scaler is None


class CapturedUpdate:
    """Until it is closed, answers Trainer's calls to clip and to step. Every gradient must stay at its address, and
    the optimizer must have taken a step."""

    def __init__(self, accelerator: Accelerator, optimizer: AcceleratedOptimizer) -> None:
        self._accelerator, self._optimizer = accelerator, optimizer
        self._eager_clip, self._eager_step = accelerator.clip_grad_norm_, optimizer.step
        accelerator.clip_grad_norm_, optimizer.step = self._clip, self._step
        self._clips: dict[tuple, Graph] = {}
        self._rates = [torch.zeros((), device=accelerator.device) for _ in optimizer.param_groups]
        self._settings_at_capture = self._settings()
        self._update: Graph | None = None

    def close(self) -> None:
        del self._accelerator.clip_grad_norm_, self._optimizer.step

    def _clip(self, weights: Iterable[nn.Parameter], *limits: float) -> Tensor:
        if limits not in self._clips:
            self._clips[limits] = Graph(partial(self._eager_clip, weights, *limits), None, [])
        return self._clips[limits].replay()

    def _step(self) -> None:
        if self._settings() != self._settings_at_capture:  # some schedules also move Adam's betas
            self._eager_step()
            return
        self._update = self._update or self._capture_step()
        for rate, group in zip(self._rates, self._optimizer.param_groups, strict=True):
            rate.fill_(group["lr"])
        self._update.replay()

    def _capture_step(self) -> Graph:
        """The rate is a tensor only here, so that the scheduler and the checkpoints see a plain optimizer."""
        groups = self._optimizer.param_groups
        usual = [dict(group) for group in groups]
        for group, rate in zip(groups, self._rates, strict=True):
            group.update(lr=rate, capturable=True)
        try:
            return Graph(self._eager_step, None, [])
        finally:
            for group, entries in zip(groups, usual, strict=True):
                group.update(entries)

    def _settings(self) -> list[tuple[Any, ...]]:
        return [(group["betas"], group["eps"], group["weight_decay"]) for group in self._optimizer.param_groups]
