"""Preparing the next part of some work while the present one is used."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Part = TypeVar("Part")
Prepared = TypeVar("Prepared")


def prefetched(prepare: Callable[[Part], Prepared], parts: Sequence[Part]) -> Iterator[tuple[Part, Prepared]]:
    """Each part with what `prepare` makes of it, one part ahead in another thread. So a GPU needn't wait."""
    with ThreadPoolExecutor(1) as ahead:
        coming = [ahead.submit(prepare, part) for part in parts[:1]]
        for at, part in enumerate(parts):
            coming += [ahead.submit(prepare, following) for following in parts[at + 1 : at + 2]]
            yield part, coming.pop(0).result()
