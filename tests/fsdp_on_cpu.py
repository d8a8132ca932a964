"""The training script, for a launcher with FSDP on. accelerate shards only on GPUs, though PyTorch can on CPUs too."""

from pathlib import Path

from accelerate.state import AcceleratorState, DistributedType, PartialState

from hf_mcqa.cli import main

set_up = AcceleratorState.__init__


def set_up_with_fsdp(state, *args, fsdp_plugin=None, **options):
    set_up(state, *args, fsdp_plugin=fsdp_plugin, **options)
    if fsdp_plugin:
        print("Sharding")
        if state.mixed_precision != "no":
            fsdp_plugin.set_mixed_precision(state.mixed_precision)
        state.fsdp_plugin = fsdp_plugin
        state.distributed_type = PartialState().distributed_type = DistributedType.FSDP


if __name__ == "__main__":
    AcceleratorState.__init__ = set_up_with_fsdp
    main()
    # One that outlives the command can abort the process as Python shuts down.
    threads = [file.read_text() for file in Path("/proc/self/task").glob("*/comm")]
    assert not [name for name in threads if "gloo" in name], threads
