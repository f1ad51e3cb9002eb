"""The machine and the installation that this process runs on."""

import sys
from importlib.metadata import version
from pathlib import Path

NVIDIA_DEVICE = Path("/dev/nvidiactl")
GPU_DEVICES = NVIDIA_DEVICE, Path("/dev/dxg"), Path("/dev/kfd")  # also under WSL, and AMD's


def release() -> str:
    return version("amu-continual")


def allowed_cores() -> int:
    """The cores that this process may use, after its affinity and its container's quota."""
    from joblib import cpu_count

    return cpu_count()


def may_have_gpu() -> bool:
    """Whether it is worth asking torch, which takes seconds to load."""
    return "torch" in sys.modules or any(device.exists() for device in GPU_DEVICES)
