"""Several processes: doing a thing in only one of them, and parting cleanly."""

import gc
from collections.abc import Callable
from typing import Any

from accelerate.utils import broadcast_object_list
from torch import distributed
from torch.distributed.device_mesh import DeviceMesh
from transformers import TrainingArguments

from hf_mcqa.errors import McqaError


def on_main_process(args: TrainingArguments, action: Callable[[], Any]) -> Any:
    """Run `action` once, and give every process its result or its error."""
    outcome: list[Any] = [None]
    if args.process_index == 0:
        try:
            outcome[0] = action()
        except McqaError as error:
            outcome[0] = error
    if args.world_size > 1:
        broadcast_object_list(outcome)
    if isinstance(outcome[0], McqaError):
        raise outcome[0]
    return outcome[0]


def leave_process_group() -> None:
    """Close the process group, and end its threads.

    They end only once nothing refers to the group. One that frees a tensor while Python is shutting down aborts the
    process, and the launcher then reports a finished run as failed.
    """
    if not (distributed.is_available() and distributed.is_initialized()):
        return
    distributed.barrier()
    gc.collect()  # a trainer refers to itself, and its DDP wrapper to the group
    distributed.destroy_process_group()
    for mesh in gc.get_objects():
        if type(mesh) is DeviceMesh:  # FSDP's meshes stay in PyTorch's caches
            getattr(mesh, "_pg_registry", {}).clear()
