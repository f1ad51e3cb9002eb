"""The memory actor's counters, for Ray's Prometheus endpoint."""

from pathlib import Path

from ray.util.metrics import Counter, Histogram

from ..memory.ledger import Spent

COUNTERS = {"accesses": "accesses", "samples": "samples_read", "denials": "denials"}
DRAW_SECONDS = [0.001 * 2**doublings for doublings in range(-1, 12)]


class Metrics:
    def __init__(self, store: Path) -> None:
        self._store, tags = str(store), ("store", "run")
        self._counters = {
            total: Counter(f"amu_{name}", f"The ledger's {name.replace('_', ' ')}, since the actor started", tags)
            for total, name in COUNTERS.items()
        }
        self._latency = Histogram("amu_draw_seconds", "Time to charge a draw and choose its images", DRAW_SECONDS, tags)

    def count_draw(self, run: str, before: Spent, after: Spent, seconds: float) -> None:
        tags = {"store": self._store, "run": run}
        self._latency.observe(seconds, tags)
        for total, counter in self._counters.items():
            if increase := getattr(after, total) - getattr(before, total):
                counter.inc(increase, tags)
