"""Finds out whether a CUDA GPU can really be used. Import it only where torch is installed."""

import torch


def why_unusable(device: torch.device) -> str | None:
    """Return why torch cannot compute on a CUDA device that it counts, or None if it can.

    Torch counts GPUs through NVML, which also sees those that the driver is too old for, those that this build of
    torch has no code for, and those that another process holds.
    """
    if not torch.cuda.is_available():
        return f"the driver does not work with torch {torch.__version__}"
    try:
        torch.ones(1, device=device).item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).partition("\n")[0]
    return None


def check_usable(device: torch.device) -> None:
    """Raise `ValueError` unless torch can compute on this CUDA device."""
    if (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"torch {torch.__version__} finds no device '{device}' here; use device='cpu'")
    if problem := why_unusable(device):
        raise ValueError(
            f"the GPU '{device}' cannot be used ({problem}); check with nvidia-smi that it is free and that this build "
            "of torch suits it and its driver, or use device='cpu'"
        )


def describe_devices() -> str:
    """List torch's devices, with each GPU's name or the reason that it cannot be used."""
    gpus = []
    for index in range(torch.cuda.device_count()):
        problem = why_unusable(torch.device("cuda", index))
        gpus.append(f"cuda:{index} ({f'cannot be used: {problem}' if problem else torch.cuda.get_device_name(index)})")
    return ", ".join([*gpus, *["mps"] * torch.backends.mps.is_available(), "cpu"])
