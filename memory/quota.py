"""One run's view of the store: which images it may have, which a request names, and what fits its quota."""

import hashlib
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import msgpack
import numpy as np

from .errors import AccessDenied, name_some
from .index import ClassIndex
from .ledger import Rules, Spent
from .records import Ids


class Allowance:
    def __init__(self, rules: Rules, classes: Mapping[str, ClassIndex], label: str) -> None:
        self.rules, self.classes, self.label = rules, classes, label
        self.task_of = {name: task for task, names in enumerate(rules.tasks) for name in names}
        self.divided = cache(lambda name: classes[name].divide(rules.validation))
        self._shuffled = cache(lambda name: self._random(name).permutation(self.training_ids(name)))
        self._position = {name: position for position, name in enumerate(self.task_of)}

    def training_ids(self, name: str) -> Ids:
        return self.divided(name)[0]

    def require_reached(self, task: int, names: Iterable[str]) -> None:
        if ahead := [name for name in names if self.task_of.get(name, task + 1) > task]:
            raise AccessDenied(f"the run has not reached class {name_some(ahead)}")

    def charge(self, spent: Spent, counts: Mapping[str, int]) -> tuple[dict[str, int], list[str], Spent]:
        """Serve classes whole, in the order asked, while the quota lasts. Returns granted, denied and the totals."""
        accessed, accesses, samples = int.from_bytes(spent.accessed), spent.accesses, spent.samples
        granted, denied = {}, []
        for name, asked in counts.items():
            count, bit = min(asked, len(self.training_ids(name))), 1 << self._position[name]
            first = not accessed & bit
            if _over(accesses + first, self.rules.access_limit) or _over(samples + count, self.rules.sample_budget):
                denied.append(name)
                continue
            granted[name] = count
            accessed, accesses, samples = accessed | bit, accesses + first, samples + count
        return (
            granted,
            denied,
            Spent(accessed.to_bytes(len(self.task_of) // 8 + 1), samples, spent.denials + len(denied)),
        )

    def drawn(self, task: int, grant: Mapping[str, Any]) -> dict[str, Ids]:
        """Seeded by the request alone, so that neither the run's id nor the other classes asked for change a draw."""
        starts, ids = grant.get("starts", {}), {}
        for name, count in grant["counts"].items():
            if name in starts:
                order = self._shuffled(name)
                ids[name] = order.take(starts[name] % len(order) + np.arange(count), mode="wrap")
            else:
                random = self._random(task, *grant["request"], name)
                ids[name] = random.choice(self.training_ids(name), count, replace=False)
        return ids

    def _random(self, *purpose: int | str) -> np.random.Generator:
        seed = hashlib.sha256(msgpack.packb((self.rules.seed, *purpose))).digest()[:16]
        return np.random.default_rng(int.from_bytes(seed))


def _over(amount: int, limit: int | None) -> bool:
    return limit is not None and amount > limit
