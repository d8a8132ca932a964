"""The forward and backward passes of a step as CUDA graphs, one for each shape of batch.

On a GPU an eager step waits for Python to launch its kernels; a replay launches them all at once.
"""

import logging
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from hf_mcqa.batching.batches import Batch
from hf_mcqa.training.capture import Graph, PassGenerators, noting_waits
from hf_mcqa.training.captured_update import CapturedUpdate, is_capturable

if TYPE_CHECKING:
    from hf_mcqa.training.trainer import MultipleChoiceTrainer

logger = logging.getLogger(__name__)

# The first steps make what lasts: gradients, the optimizer's state, VAT's noise.
_FIRST_STEPS = 2
_MOST_GRAPHS = 32
_OWN_HOOKS = ("hf_mcqa.", "transformers.", "peft.")
#: Runs a captured step with a dropout seed, and gives its loss.
Replay = Callable[[int], Tensor]


def why_not_capturable(trainer: "MultipleChoiceTrainer") -> str | None:
    args = trainer.args
    obstacles = {
        "the device is no CUDA GPU": args.device.type != "cuda" or torch.version.cuda is None,
        "a replay would skip the overridden compute_loss": trainer.has_own_loss,
        "a replay would skip the model's hooks": _has_callers_hooks(trainer.model),
        "the batches are not packed": not trainer.data_collator.batcher.packing,
        "several processes exchange gradients": args.world_size > 1,
        "activation checkpointing restores random state": args.activation_checkpointing,
        "torch.compile makes its own graphs in this mode": args.torch_compile_mode not in (None, "default"),
        "the cache is emptied between steps": args.torch_empty_cache_steps,
        "the batch size may change": args.auto_find_batch_size,
    }
    return next((reason for reason, holds in obstacles.items() if holds), None)


def _has_callers_hooks(model: nn.Module) -> bool:
    kinds = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_post_accumulate_grad_hooks")
    owners = [*model.modules(), *model.parameters()]
    hooks = [hook for owner in owners for kind in kinds for hook in (getattr(owner, kind, None) or {}).values()]
    return not all(str(getattr(hook, "__module__", "")).startswith(_OWN_HOOKS) for hook in hooks)


class _Captured(NamedTuple):
    inputs: list[Tensor]
    replay: Replay


class StepGraphs:
    """Runs each shape eagerly once, which warms its kernels up and spares a capture for one that never returns."""

    def __init__(self, trainer: "MultipleChoiceTrainer", eager_step: Callable[..., Tensor]) -> None:
        self.trainer, self.eager_step = trainer, eager_step
        self.replays = 0
        self._is_open = True
        self._graphs: dict[Any, _Captured] = {}
        self._seen: Counter[Any] = Counter()
        self._weights = list(trainer.model.parameters())
        self._trained = self._trained_now()
        # A graph adds into fixed addresses, while Trainer drops each gradient after the step.
        self._gradients: dict[nn.Parameter, Tensor] = {}
        self._pool: Any = None
        self._update: CapturedUpdate | None = None

    def step(self, model: nn.Module, inputs: Batch, counts: Tensor | None) -> Tensor:
        if self._is_open and self._trained_now() != self._trained:
            self._give_up("weights were frozen or thawed")
        if self._is_open:
            try:
                return self._step(model, inputs, counts)
            except torch.OutOfMemoryError:
                if self.trainer.args.gradient_accumulation_steps > 1:  # the earlier batches' gradients are spoiled
                    raise
            self._give_up("they need memory of their own")
            model.zero_grad()
            self.trainer.dropout.restart_step()
        return self.eager_step(model, inputs, counts)

    def close(self) -> None:
        """Free the graphs now. The garbage collector might do so in the middle of a later capture, and spoil it."""
        if self._update:
            self._update.close()
        self._is_open, self._graphs, self._gradients, self._update = False, {}, {}, None

    def _give_up(self, reason: str) -> None:
        logger.warning("Going on without CUDA graphs: %s.", reason)
        self.close()

    def _step(self, model: nn.Module, inputs: Batch, counts: Tensor | None) -> Tensor:
        self._attach_gradients()
        leaves = tree_leaves((inputs, counts))
        shape = tuple(leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in leaves)
        self._seen[shape] += 1
        if shape not in self._graphs:
            is_early = self._seen[shape] == 1 or self._seen.total() <= _FIRST_STEPS
            if is_early or len(self._graphs) >= _MOST_GRAPHS:
                return self._rehearse(model, inputs, counts)
            static = tree_map_only(Tensor, lambda t: t.to(self.trainer.args.device, copy=True), (inputs, counts))
            replay = self.capture(lambda: self.eager_step(model, *static))
            self._graphs[shape] = _Captured(_tensors(tree_leaves(static)), replay)
        optimizer = self.trainer.optimizer
        if self._update is None and optimizer.state and is_capturable(optimizer):
            self._update = CapturedUpdate(self.trainer.accelerator, optimizer)
        captured = self._graphs[shape]
        torch._foreach_copy_(captured.inputs, _tensors(leaves), non_blocking=True)
        self.trainer.dropout.next_batch(self.trainer.state.global_step)
        self.replays += 1
        return captured.replay(self.trainer.dropout.seed)

    def _rehearse(self, model: nn.Module, inputs: Batch, counts: Tensor | None) -> Tensor:
        """An eager step, which shows whether a graph could do the same."""
        with noting_waits() as waits:
            loss = self.eager_step(model, inputs, counts)
        gradients = {weight: weight.grad for weight in self._weights if weight.grad is not None}
        if not self._gradients:
            self._gradients = gradients
        elif len(gradients) > len(self._gradients):
            self._give_up("some weights get a gradient only at times")
        elif waits and not self.trainer.args.torch_compile:  # compiling waits, once
            self._give_up(f"{waits[0]} waits for the GPU")
        return loss

    def capture(self, step: Callable[[], Tensor]) -> Replay:
        """Record `step` without running it."""
        generators: Any = PassGenerators(passes=self.trainer.options.vat_steps + 3)

        def work() -> Tensor:
            eager_seeds, self.trainer.dropout = self.trainer.dropout, generators
            try:
                return step()
            finally:
                generators.restore()
                self.trainer.dropout = eager_seeds

        self._pool = self._pool or torch.cuda.graph_pool_handle()
        graph = Graph(work, self._pool, generators.states)

        def replay(seed: int) -> Tensor:
            for state in generators.states:
                state.manual_seed(seed)
            return graph.replay().clone()

        return replay

    def _trained_now(self) -> list[bool]:
        return [weight.requires_grad for weight in self._weights]

    def _attach_gradients(self) -> None:
        if self._gradients and next(iter(self._gradients)).grad is None:
            torch._foreach_zero_(list(self._gradients.values()))
            for weight, gradient in self._gradients.items():
                weight.grad = gradient


def _tensors(leaves: list[Any]) -> list[Tensor]:
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]
