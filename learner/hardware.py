"""The device that computes, and the number format that is fastest on it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Self

import torch

from ..memory import InputError
from ..memory.allocator import keep_freed_memory

RESIDENT_SHARE = 0.25  # of all its memory: what is free changes from one attempt to the next


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def claim(cls, device: str, threads: int) -> Self:
        """Set this process up to compute on `device` ('auto', 'cpu' or 'cuda') with `threads` threads."""
        torch.set_num_threads(threads)
        if device == "cuda" or (device == "auto" and torch.cuda.is_available()):
            require_cuda()
            torch.backends.cudnn.benchmark = True
            native = torch.cuda.is_bf16_supported(including_emulation=False)
            return cls(torch.device("cuda"), torch.bfloat16 if native else torch.float32)
        keep_freed_memory(1 << 30)
        native = torch.cpu._is_avx512_bf16_supported()  # emulated bfloat16 is slower than float32
        return cls(torch.device("cpu"), torch.bfloat16 if native else torch.float32)

    @property
    def is_bfloat16_cpu(self) -> bool:
        """There, inference gains from calling oneDNN's own operators."""
        return self.device.type == "cpu" and self.dtype == torch.bfloat16

    def has_room_for(self, size: int) -> bool:
        """Whether this many bytes of images may stay on the device. The rest of a GPU is for activations."""
        return self.device.type == "cpu" or size < RESIDENT_SHARE * torch.cuda.mem_get_info()[1]

    def upload(self, tensor: torch.Tensor) -> torch.Tensor:
        """From pinned memory, a copy to a GPU runs behind the host."""
        pinned = tensor.pin_memory() if tensor.device.type != self.device.type else tensor
        return pinned.to(self.device, non_blocking=True)

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)


@contextmanager
def within_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise InputError("the GPU ran out of memory: lower --batch-size, --image-size or --per-gpu") from error


def require_cuda() -> None:
    if not torch.cuda.is_available():
        raise InputError("--device cuda was given, but torch finds no CUDA device")
