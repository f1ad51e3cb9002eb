"""The device that computes, and the number format that is fastest on it."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Self

import torch

from ...memory import InputError
from ...memory.allocator import keep_freed_memory
from .cpu.onednn import has_native_bfloat16

RESIDENT_SHARE = 0.25  # of all its memory: what is free changes from one attempt to the next


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def find(cls, device: str) -> Self:
        """What `device` ('auto', 'cpu' or 'cuda') stands for here. No setting of the process changes."""
        if device == "cuda" or (device == "auto" and torch.cuda.is_available()):
            require_cuda()
            native = torch.cuda.is_bf16_supported(including_emulation=False)
            return cls(torch.device("cuda"), torch.bfloat16 if native else torch.float32)
        return cls(torch.device("cpu"), torch.bfloat16 if has_native_bfloat16() else torch.float32)

    @classmethod
    def claim(cls, device: str, threads: int) -> Self:
        """As `find`, and set this process up to train there with `threads` threads."""
        torch.set_num_threads(threads)
        found = cls.find(device)
        if found.device.type == "cuda":
            torch.backends.cudnn.benchmark = True
        else:
            keep_freed_memory()
        return found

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


@dataclass
class _Loan:
    """The settings that the process had before the first of the calls that are under way."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    calls: int = 0
    threads: int = 0
    tf32: bool | None = None


_loan = _Loan()


@contextmanager
def borrowed_settings(threads: int | None, without_tf32: bool) -> Iterator[None]:
    """Compute with these settings of torch, and put the process's own back afterwards. Threads may overlap."""
    with _loan.lock:
        own_threads = torch.get_num_threads()  # a thread takes its count from the process when it first asks
        if not _loan.calls:
            _loan.threads = own_threads
        _loan.calls += 1
        if threads and threads != own_threads:
            torch.set_num_threads(threads)
        if without_tf32 and _loan.tf32 is None:
            _loan.tf32, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        with _loan.lock:
            _loan.calls -= 1
            if torch.get_num_threads() != _loan.threads:
                torch.set_num_threads(_loan.threads)
            if not _loan.calls and _loan.tf32 is not None:
                torch.backends.cudnn.allow_tf32, _loan.tf32 = _loan.tf32, None


@contextmanager
def within_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise InputError("the GPU ran out of memory: lower --batch-size, --image-size or --per-gpu") from error


def require_cuda() -> None:
    if not torch.cuda.is_available():
        raise InputError("--device cuda was given, but torch finds no CUDA device")
