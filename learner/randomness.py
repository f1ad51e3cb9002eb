"""Every random choice derives from the seed, the task and a purpose, and so can be made again."""

import hashlib


def derive_seed(seed: int, task: int, purpose: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed}/{task}/{purpose}".encode()).digest()[:8]) >> 1
