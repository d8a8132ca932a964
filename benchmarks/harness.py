"""Runs contenders in turn, each in a fresh process, so that none inherits another's memory or warm caches."""

import random
import resource
import statistics
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from multiprocessing import get_context
from typing import Any

from hf_mcqa import Question, load_questions
from hf_mcqa.data.writing import markdown_table

#: Sets a contender up, and returns its questions per second.
Contender = Callable[[Namespace], float]
_RSS_PER_MB = 1e6 if sys.platform == "darwin" else 1e3

# A child's peak memory starts from its parent's, so a small process stands in between.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def sample(setup: Namespace) -> list[Question]:
    questions = load_questions(setup.data)
    return [questions[i] for i in random.Random(0).sample(range(len(questions)), min(setup.questions, len(questions)))]


def hardware(setup: Namespace) -> tuple[Any, Any]:
    """The device and the precision that every contender uses."""
    from hf_mcqa.modeling.devices import find_device, find_dtype

    device = find_device()
    return device, find_dtype(setup.dtype, device, is_safe_in_fp16=True)


def wait_for_device() -> None:
    import torch

    if torch.accelerator.is_available():
        torch.accelerator.synchronize()


def rate(count: int, work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    wait_for_device()
    return count / (time.perf_counter() - start)


def process(*words: object) -> tuple[float, float]:
    """Seconds and peak megabytes of `python *words`."""
    line = [sys.executable, "-c", _MEASURE, sys.executable, *map(str, words)]
    seconds, most = subprocess.run(line, capture_output=True, check=True).stdout.split()
    return float(seconds), int(most) / _RSS_PER_MB


def command(*words: object) -> tuple[float, float]:
    return process("-m", "hf_mcqa", *words)


def best_rate(items: list, work: Callable[[list, int], Any], batch_sizes: tuple[int, ...]) -> float:
    """The rate at the fastest of `batch_sizes`, after a warm-up."""
    work(items[:16], batch_sizes[0])
    rates = {size: rate(len(items), partial(work, items, size)) for size in batch_sizes}
    print("by batch size:", {size: round(speed, 1) for size, speed in rates.items()}, file=sys.stderr)
    return max(rates.values())


def race(contenders: dict[str, Contender], ratios: list[tuple[str, str]], setup: Namespace) -> None:
    results: dict[str, list[tuple[float, float]]] = {
        name: [] for name in contenders if name in (setup.only or contenders)
    }
    for _ in range(setup.rounds):
        for name, found in results.items():
            found.append(in_fresh_process(_measure, contenders[name], setup))
            print(f"{name}: {found[-1][0]:.2f} questions/s, {found[-1][1]:,.0f} MB", file=sys.stderr, flush=True)
    rates = {name: [speed for speed, _ in found] for name, found in results.items()}
    rows = [[name, spread(rates[name]), peak([mb for _, mb in found])] for name, found in results.items()]
    for ours, peer in ratios:
        if ours in rates and peer in rates:
            rows.append([f"{ours} / {peer}", ratio(rates[ours], rates[peer]), ""])
    print(markdown_table([["", "questions/s", "peak MB"], *rows]), flush=True)


def in_rounds(setup: Namespace, measure: Callable[[], Sequence[float]]) -> list[list[float]]:
    """For each figure that `measure` gives, its value in every round."""
    return [list(values) for values in zip(*(measure() for _ in range(setup.rounds)), strict=True)]


def peak(megabytes: list[float]) -> str:
    return f"{max(megabytes):,.0f}"


def ratio(ours: list[float], theirs: list[float]) -> str:
    """Taken round by round, since the machine's speed drifts."""
    return spread([one / other for one, other in zip(ours, theirs, strict=True)], "×")


def spread(values: list[float], unit: str = "") -> str:
    """The median, with the lowest and the highest: 2.50× (2.41–2.62)."""
    median = statistics.median(values)
    digits = 2 if median < 10 else 1 if median < 1_000 else 0
    ends = f" ({min(values):,.{digits}f}–{max(values):,.{digits}f})" if len(values) > 1 else ""
    return f"{median:,.{digits}f}{unit}{ends}"


def in_fresh_process(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as worker:
        return worker.submit(_quietly, work, *arguments).result()


def _quietly(work: Callable[..., Any], *arguments: Any) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with redirect_stdout(sys.stderr):
        return work(*arguments)


def _measure(contender: Contender, setup: Namespace) -> tuple[float, float]:
    import torch

    speed = contender(setup)
    if torch.cuda.is_available():
        return speed, torch.cuda.max_memory_allocated() / 1e6
    return speed, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _RSS_PER_MB
