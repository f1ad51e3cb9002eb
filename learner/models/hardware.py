"""The device that computes, and the number format that is fastest on it."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Self

import torch

from ...memory import InputError
from ...memory.allocator import keep_freed_memory
from .cpu.onednn import has_native_bfloat16
from .gpus import NO_GPU, fastest_format, why_unusable

RESIDENT_SHARE = 0.25  # of all its memory: what is free changes from one attempt to the next


@dataclass(frozen=True)
class Hardware:
    """`share` is how much of a GPU this process may count on. `warning` says why a GPU that is there is not used."""

    device: torch.device
    dtype: torch.dtype
    share: float = 1.0
    warning: str = ""

    @classmethod
    def find(cls, device: str, share: float = 1.0) -> Self:
        """What `device` ('auto', 'cpu' or 'cuda') stands for here. No setting of the process changes."""
        problem = NO_GPU if device == "cpu" else why_unusable()
        if not problem:
            return cls(torch.device("cuda"), fastest_format(), share)
        if device == "cuda":
            raise InputError(f"--device cuda was given, but {problem}")
        warning = "" if problem == NO_GPU else f"The GPU is not used: {problem}."
        return cls(torch.device("cpu"), torch.bfloat16 if has_native_bfloat16() else torch.float32, warning=warning)

    @classmethod
    def claim(cls, device: str, threads: int, share: float = 1.0) -> Self:
        """As `find`, and set this process up to train there with `threads` threads.

        cuDNN's benchmark mode stays off: each task has new batch shapes, and it would tune them all.
        """
        torch.set_num_threads(threads)
        found = cls.find(device, share)
        if found.device.type == "cpu":
            keep_freed_memory()
        return found

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def name(self) -> str:
        """Such as 'the CPU in float32'."""
        return f"the {'CPU' if self.device.type == 'cpu' else torch.cuda.get_device_name()} in {self.precision}"

    def announcement(self) -> str:
        return f"Computing on {self.name}. {self.warning}".strip()

    def in_float32(self) -> Self:
        return replace(self, dtype=torch.float32)

    @property
    def is_bfloat16_cpu(self) -> bool:
        """There, inference gains from calling oneDNN's own operators."""
        return self.device.type == "cpu" and self.dtype == torch.bfloat16

    def has_room_for(self, size: int) -> bool:
        """Whether this many bytes of images may stay on the device. The rest of a GPU is for activations."""
        return self.device.type == "cpu" or size < RESIDENT_SHARE * self.share * torch.cuda.mem_get_info()[1]

    def upload(self, tensor: torch.Tensor) -> torch.Tensor:
        """From pinned memory, a copy to a GPU runs behind the host."""
        pinned = tensor.pin_memory() if tensor.device.type != self.device.type else tensor
        return pinned.to(self.device, non_blocking=True)

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, self.dtype) if self.dtype != torch.float32 else nullcontext()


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
        with within_memory():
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
        raise InputError(
            "the GPU ran out of memory: lower --batch-size, --image-size or --per-gpu, or give --device cpu"
        ) from error
