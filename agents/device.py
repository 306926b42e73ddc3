"""Where the networks run."""

import torch


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """ "auto" is CUDA if there is one, else MPS, else the CPU."""
    available = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    if name == "auto":
        return torch.device(next(kind for kind, count in available.items() if count))
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise ValueError(f"device must be 'auto', 'cpu', 'mps', 'cuda' or 'cuda:N', not {name!r}") from None
    if (device.index or 0) >= available.get(device.type, 0):
        raise ValueError(f"torch {torch.__version__} finds no device '{device}' here; use 'auto' or 'cpu'")
    return device
