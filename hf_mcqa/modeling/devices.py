"""Which device and precision to use when the user names none."""

import torch

from hf_mcqa.errors import SettingsError


def find_device(name: str | torch.device | None = None) -> torch.device:
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise SettingsError(f"Cannot use the device {name}: {str(error).splitlines()[0]}") from None


def has_native_bf16(device: torch.device) -> bool:
    """Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type == "cpu":
        return torch.cpu._is_avx512_bf16_supported()  # every CPU with AMX has it too
    return device.type == "xla"


def run_pending(device: torch.device) -> None:
    """XLA gathers operations into one graph and compiles each new graph, so occasional ones must not join a step's."""
    if device.type == "xla":
        import torch_xla

        torch_xla.sync()
