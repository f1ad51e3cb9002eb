"""Settings of the C library's allocator and of Python's collector, for processes that are ours."""

import atexit
import ctypes
import gc
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's malloc.h


def keep_freed_memory(most: int = 1 << 30) -> None:
    """Stop glibc from returning up to `most` bytes to the kernel, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, most)


def collect_seldom() -> None:
    """Importing torch makes a million lasting objects. Each collection would walk them, and so would the exit."""
    gc.set_threshold(100_000, 100)
    atexit.register(gc.freeze)
