"""On a CPU, a step frees and allocates the same large tensors again and again. glibc hands each back to the kernel,
which then faults every page in afresh: a tenth to a third of the step's time."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_KEEPING = {_MMAP_MAX: 0, _TRIM_THRESHOLD: -1}  # never trim
# Where glibc's own tuning ends up once large blocks have been freed.
_USUAL = {_MMAP_MAX: 65_536, _MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 64 << 20}
_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@contextmanager
def reusing_freed_memory(device: torch.device) -> Iterator[None]:
    if device.type != "cpu" or _libc is None:
        yield
        return
    for setting in _KEEPING.items():
        _libc.mallopt(*setting)
    try:
        yield
    finally:
        for setting in _USUAL.items():
            _libc.mallopt(*setting)
