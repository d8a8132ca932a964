"""Recording work on a GPU as a CUDA graph, which a replay launches all at once."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch


class Graph:
    """`work`, recorded without being run. Its tensors must stay at their addresses. Graphs with one `pool` share their
    memory, so they must run one after another."""

    def __init__(self, work: Callable[[], Any], pool: Any, generators: list[torch.Generator]) -> None:
        self._graph = torch.cuda.CUDAGraph()
        for generator in generators:
            self._graph.register_generator_state(generator)
        # A data loader's thread may pin memory meanwhile.
        with torch.cuda.graph(self._graph, pool=pool, capture_error_mode="thread_local"):
            self._result = work()

    def replay(self) -> Any:
        """Run the work. The next replay of any graph in the pool may overwrite the result."""
        self._graph.replay()
        return self._result


class PassGenerators:
    """Stands in for `DropoutSeeds` in a capture, where reseeding is not allowed: each pass gets a generator state of
    its own, and all are given the same seed before a replay."""

    def __init__(self, passes: int) -> None:
        self._generator = torch.cuda.default_generators[torch.cuda.current_device()]
        self._original = self._generator.graphsafe_get_state()
        self.states = [self._generator.clone_state() for _ in range(passes)]
        self._unused = iter(self.states)

    def next_batch(self, step: int) -> None:
        """The seed is chosen outside the graph."""

    def rewind(self) -> None:
        self._generator.graphsafe_set_state(next(self._unused))

    def restore(self) -> None:
        self._generator.graphsafe_set_state(self._original)


@contextmanager
def noting_waits() -> Iterator[list[str]]:
    """Gives a list that in the end names each line which waited for the GPU. A capture would fail there."""
    waits: list[str] = []
    usual = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode(usual)
    waits += [f"{note.filename}:{note.lineno}" for note in caught if "called a synchronizing" in str(note.message)]
