"""What a store holds, and what its runs have read."""

import math
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from .ledger import FOLDER, Account, Ledger
from .store import Store

BUCKETS_PER_DOUBLING = 8
PERCENTILES = (50, 90, 99)


def latency_bucket(seconds: float) -> int:
    return round(BUCKETS_PER_DOUBLING * math.log2(1000 * seconds))


def read_stats(path: Path) -> dict[str, Any]:
    """What `amu memory stats --json` prints. It writes nothing, so the store may be read-only."""
    with ExitStack() as opened:
        store = opened.enter_context(Store(path))
        return summarise(store, opened.enter_context(closing(Ledger(path))) if (path / FOLDER).exists() else None)


def summarise(store: Store, ledger: Ledger | None) -> dict[str, Any]:
    accesses, samples, latencies = Counter[str](), Counter[str](), Counter[int]()
    runs = {}
    with ExitStack() as reading:
        for account in reading.enter_context(ledger.accounts()) if ledger else []:
            runs[account.run] = _run(account)
            latencies.update(account.get("latency"))
            for task in range(runs[account.run]["task"]):
                usage = account.usage(task)
                accesses.update(usage.keys())
                samples.update(usage)
    classes: dict[str, dict[str, int]] = {
        name: {
            "train": len(index.train),
            "test": len(index.test),
            "bytes": index.size,
            "shard": store.shard_number(name),
            "accesses": accesses[name],
            "samples_read": samples[name],
        }
        for name, index in store.classes().items()
    }
    shards = [
        {"classes": 0, "samples": 0, "bytes": 0, "file_bytes": shard.database.file.stat().st_size}
        for shard in store.shards
    ]
    for entry in classes.values():
        shard = shards[entry["shard"]]
        shard["classes"] += 1
        shard["samples"] += entry["train"] + entry["test"]
        shard["bytes"] += entry["bytes"]
    return {"format": 1, "classes": classes, "shards": shards, "runs": runs, "hosts": [], **_draws(latencies)}


def _run(account: Account) -> dict[str, Any]:
    """`task` counts from 1 here, as on the terminal, and is 0 before the first."""
    rules, current = account.get("rules"), account.get("task")
    begun = 0 if current is None else current + 1
    spent = [account.spent(task) for task in range(max(begun, 1))]
    limit, budget = rules["access_limit"], rules["sample_budget"]
    return {
        "label": account.get("opened")["label"],
        "task": begun,
        "tasks": len(rules["tasks"]),
        "accesses": sum(task.accesses for task in spent),
        "samples_read": sum(task.samples for task in spent),
        "denials": sum(task.denials for task in spent),
        "accesses_left": None if limit is None else limit - spent[-1].accesses,
        "samples_left": None if budget is None else budget - spent[-1].samples,
        **_draws(Counter(account.get("latency"))),
    }


def _draws(latencies: Counter[int]) -> dict[str, Any]:
    if not latencies:
        return {"draw_ms": None}
    buckets = np.percentile(list(latencies), PERCENTILES, weights=list(latencies.values()), method="inverted_cdf")
    milliseconds = 2 ** (buckets / BUCKETS_PER_DOUBLING)
    return {"draw_ms": {f"p{share}": round(float(ms), 3) for share, ms in zip(PERCENTILES, milliseconds, strict=True)}}
