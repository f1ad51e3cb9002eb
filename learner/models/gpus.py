"""Whether torch can compute on this machine's GPUs, and in which number format."""

import os
import re
import warnings
from functools import cache

import torch

from ..host import NVIDIA_DEVICE

LEAST_TENSOR_CORES = (7, 0)
NO_GPU = "torch finds no CUDA device"


@cache
def why_unusable() -> str | None:
    """None if every visible GPU can be used. `NO_GPU` if there is none, or if the user has hidden them."""
    with warnings.catch_warnings(record=True) as said:  # torch explains a driver that is too old only so
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return next(filter(None, map(_lack_of_kernels, range(torch.cuda.device_count()))), None)
    if not NVIDIA_DEVICE.exists() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return NO_GPU
    if not torch.version.cuda:
        return "this torch was built without CUDA: install a CUDA build, as pytorch.org describes"
    reason = re.split(r"\. |\n", str(said[0].message))[0] if said else NO_GPU
    return f"{reason}. This torch is for CUDA {torch.version.cuda}: update the driver, or install a torch that fits it"


def usable_gpus() -> int:
    return 0 if why_unusable() else torch.cuda.device_count()


def fastest_format() -> torch.dtype:
    """Without tensor cores, 16 bits are no faster."""
    if torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    # The GTX 16 series has the T4's number, but not its tensor cores.
    has_tensor_cores = torch.cuda.get_device_capability() >= LEAST_TENSOR_CORES
    return torch.float16 if has_tensor_cores and "GTX" not in torch.cuda.get_device_name() else torch.float32


def _lack_of_kernels(gpu: int) -> str | None:
    """`is_available` is true even for a GPU that this build has no code for."""
    if torch.version.hip:
        return None
    capability = torch.cuda.get_device_capability(gpu)
    for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list())):
        built_for = divmod(int(number), 10)
        # Compiled code runs on later GPUs of its generation, and PTX on all later ones.
        if built_for <= capability and (kind == "compute" or built_for[0] == capability[0]):
            return None
    return (
        f"this torch, for CUDA {torch.version.cuda}, has no code for the {torch.cuda.get_device_name(gpu)}: "
        "install a build that has, as pytorch.org describes, or hide that GPU with CUDA_VISIBLE_DEVICES"
    )
