"""The forward and backward passes of a step as CUDA graphs, one for each shape of batch.

On a GPU an eager step waits for Python to launch its kernels; a replay launches them all at once. Clipping and the
fused optimizer stay eager: they are few launches, which Python makes while the replay runs.
"""

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from hf_mcqa.batching.batches import Batch

if TYPE_CHECKING:
    from hf_mcqa.training.trainer import MultipleChoiceTrainer

# A shape runs eagerly first, which warms its kernels up and spares a capture for shapes that never return.
_EAGER_RUNS = 2
_MOST_GRAPHS = 24
Replay = Callable[[int], Tensor]


def why_not_capturable(trainer: "MultipleChoiceTrainer") -> str | None:
    args = trainer.args
    obstacles = {
        "the device is no CUDA GPU": args.device.type != "cuda",
        "a replay would skip the overridden compute_loss": trainer.has_own_loss,
        "the batches are not packed": not trainer.data_collator.batcher.packing,
        "several processes exchange gradients": args.world_size > 1,
        "fp16 rescales the loss between steps": args.fp16,
        "activation checkpointing restores random state": args.activation_checkpointing,
        "torch.compile makes its own graphs in this mode": args.torch_compile_mode not in (None, "default"),
    }
    return next((reason for reason, holds in obstacles.items() if holds), None)


class _Captured(NamedTuple):
    inputs: list[Any]
    replay: Replay


class StepGraphs:
    def __init__(self, trainer: "MultipleChoiceTrainer", eager_step: Callable[..., Tensor]) -> None:
        self.trainer, self.eager_step = trainer, eager_step
        self.graphs: dict[Any, _Captured] = {}
        self._seen: Counter[Any] = Counter()
        # A graph adds into fixed addresses, while Trainer drops each gradient after the step.
        self._gradients: dict[nn.Parameter, Tensor] = {}
        self._pool: Any = None

    def step(self, model: nn.Module, inputs: Batch, counts: Tensor | None) -> Tensor:
        self._attach_gradients()
        given = tree_leaves((inputs, counts))
        shape = tuple(leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in given)
        self._seen[shape] += 1
        if shape not in self.graphs:
            if self._seen[shape] <= _EAGER_RUNS or len(self.graphs) >= _MOST_GRAPHS:
                loss = self.eager_step(model, inputs, counts)
                self._gradients = self._gradients or {p: p.grad for p in model.parameters() if p.grad is not None}
                return loss
            static = tree_map_only(Tensor, lambda t: t.to(self.trainer.args.device, copy=True), (inputs, counts))
            self.graphs[shape] = _Captured(tree_leaves(static), self.capture(lambda: self.eager_step(model, *static)))
        captured = self.graphs[shape]
        for target, source in zip(captured.inputs, given, strict=True):
            if isinstance(source, Tensor):
                target.copy_(source, non_blocking=True)
        self.trainer.dropout.next_batch(self.trainer.state.global_step)
        return captured.replay(self.trainer.dropout.seed)

    def capture(self, step: Callable[[], Tensor]) -> Replay:
        """Record `step` without running it. The result runs it with a given dropout seed."""
        graph = torch.cuda.CUDAGraph()
        seeds: Any = _GeneratorStates(graph, passes=self.trainer.args.vat_steps + 3)
        eager_seeds, self.trainer.dropout = self.trainer.dropout, seeds
        try:
            with torch.cuda.graph(graph, pool=self._pool, capture_error_mode="thread_local"):
                try:
                    loss = step()
                finally:
                    seeds.restore()
        finally:
            self.trainer.dropout = eager_seeds
        self._pool = graph.pool()

        def replay(seed: int) -> Tensor:
            for state in seeds.states:
                state.manual_seed(seed)
            graph.replay()
            return loss.clone()

        return replay

    def _attach_gradients(self) -> None:
        if self._gradients and next(iter(self._gradients)).grad is None:
            torch._foreach_zero_(list(self._gradients.values()))
            for parameter, gradient in self._gradients.items():
                parameter.grad = gradient


class _GeneratorStates:
    """Stands in for `DropoutSeeds` in a capture, where reseeding is not allowed: each pass gets a generator state of
    its own, and all are given the same seed before a replay."""

    def __init__(self, graph: torch.cuda.CUDAGraph, passes: int) -> None:
        self._generator = torch.cuda.default_generators[torch.cuda.current_device()]
        self._original = self._generator.graphsafe_get_state()
        self.states = [self._generator.clone_state() for _ in range(passes)]
        self._unused = iter(self.states)
        for state in self.states:
            graph.register_generator_state(state)

    def next_batch(self, step: int) -> None:
        """The seed is chosen outside the graph."""

    def rewind(self) -> None:
        self._generator.graphsafe_set_state(next(self._unused))

    def restore(self) -> None:
        self._generator.graphsafe_set_state(self._original)
