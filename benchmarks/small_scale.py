"""The paper's comparisons on a part of CIFAR-100, at a scale for two cores.

    python benchmarks/small_scale.py CIFAR100_FOLDER OUT STAGE...

tuning    each method's learning rate, on held-out training images
methods   the methods with and without the update, a ceiling and a floor, each at its best rate
quotas    thresholds and access limits
repair    --update repair and its random control against threshold and access limit, beside recall and none
aligning  wa beside replay with the same linear head
table     every method, at one learning rate
sharing   a sweep of nine points beside nine single runs: time, numbers and ledgers

Each stage is a sweep with a report in OUT, and resumes. `sharing` starts over, as it is timed.
"""

import argparse
import itertools
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from amu.cluster import sweep
from amu.evaluation.comparison import Point
from amu.evaluation.results import INCIDENTAL
from amu.learner import catalogue
from amu.learner.host import allowed_cores
from amu.learner.runs.folder import RunFolder
from amu.learner.settings import Settings, flag
from amu.memory import Memory, Source, ingest, open_source

CLASSES, TRAINING_IMAGES = 40, 200
SCALE = {"tasks": 5, "exemplars": 20, "image_size": 16, "epochs": 4, "first_epochs": 8, "batch_size": 64}
METHODS, RATES, SEEDS = ["replay", "bic", "icarl", "amu"], [0.005, 0.01, 0.02, 0.04], [0, 1, 2]
RATE = 0.02  # what `tuning` finds for every method
QUOTAS = {"threshold": [0.5, 0.7, 0.9], "access_limit": [0, 4, None]}


def make_store(data: str, store: Path) -> None:
    classes, random, part = open_source(data).classes, np.random.RandomState(0), {}
    for name in random.choice(list(classes), CLASSES, replace=False).tolist():
        train, test = ([item for item in classes[name] if item.split == split] for split in ("train", "test"))
        part[name] = [train[at] for at in random.permutation(len(train))[:TRAINING_IMAGES]] + test
    ingest(store, Source(part))


def tuning(store: Path, out: Path) -> dict[str, float]:
    """Each method's rate with the best mean of CNN and NME accuracy."""
    settings = Settings.checked(SCALE | {"validation": 0.25, "seed": 9})
    rows = sweep(store, out / "tuning", {"method": METHODS, "learning_rate": RATES}, settings).rows
    rows.sort(key=lambda row: sum(row.runs[0].average_accuracy.values()))
    return {row.labels["method"]: row.labels["learning_rate"] for row in rows}


def methods(store: Path, out: Path) -> None:
    rates = tuning(store, out)
    rates |= {"joint": rates["replay"], "finetune": rates["replay"]}
    for rate in sorted(set(rates.values())):
        grid = {"method": [name for name in rates if rates[name] == rate], "update": ["none", "recall"], "seed": SEEDS}
        sweep(store, out / "methods", grid, Settings.checked(SCALE | {"learning_rate": rate}))


def quotas(store: Path, out: Path) -> None:
    settings = Settings.checked(SCALE | {"learning_rate": tuning(store, out)["amu"]})
    for grid in {"threshold": [0, *QUOTAS["threshold"]]}, {"access_limit": QUOTAS["access_limit"]}:
        sweep(store, out / "quotas", grid | {"seed": SEEDS}, settings)


def repair(store: Path, out: Path) -> None:
    settings, control = Settings.checked(SCALE | {"learning_rate": RATE}), {"params.choice": ["recall", "random"]}
    for grid in (
        {"update": ["none", "recall"]},
        {"update": ["repair"], "threshold": [0.3, 0.7], **control},
        {"update": ["repair"], "access_limit": [2, 6], **control},
    ):
        sweep(store, out / "repair", grid | {"seed": SEEDS}, settings)


def aligning(store: Path, out: Path) -> None:
    settings = Settings.checked(SCALE | {"learning_rate": RATE, "head": "linear"})
    sweep(store, out / "aligning", {"method": ["replay", "wa"], "seed": SEEDS}, settings)


def table(store: Path, out: Path) -> None:
    settings = Settings.checked(SCALE | {"learning_rate": RATE})
    sweep(store, out / "table", {"method": list(catalogue.METHODS), "seed": SEEDS}, settings)


def sharing(store: Path, out: Path) -> None:
    def timed(command: str, folder: Path, values: dict[str, Any], *more: str) -> float:
        started, flags = time.monotonic(), [f"{flag(name)}={value}" for name, value in values.items()]
        arguments = [Path(sys.executable).with_name("amu"), command, store, "--out", folder, "--fresh", *flags, *more]
        subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)
        return time.monotonic() - started

    def outcome(folder: Path) -> list[Any]:
        run_id, results = RunFolder(folder).read_manifest().run, RunFolder(folder).read_results()
        with Memory(store) as memory:
            ledger = [memory.usage(run_id, task) for task in range(len(results.tasks))]
            ledger.append(memory.stats()["runs"][run_id]["denials"])
        return [task.model_dump(exclude=INCIDENTAL) for task in results.tasks] + ledger

    points = [dict(zip(QUOTAS, values, strict=True)) for values in itertools.product(*QUOTAS.values())]
    grid = [f"--grid={name}={','.join(map(str, values))}" for name, values in QUOTAS.items()]
    swept = timed("sweep", out / "sharing", SCALE, *grid)
    singles = sum(timed("run", out / "single", SCALE | point) for point in points)
    print(f"The sweep took {swept:.0f} s, and nine default runs {singles:.0f} s: {swept / singles:.2f} of their time")

    finished = sweep(store, out / "sharing", QUOTAS, Settings.checked(SCALE)).points
    tasks = [task for point in finished for task in point.results.tasks]
    distinct = len({task.train_loss for task in tasks})
    print(
        f"Of {len(tasks)} tasks, {distinct} differ in their loss, and {sum(not t.shared for t in tasks)} were trained"
    )
    threads = finished[0].results.settings["threads"]

    def equals_single_run(point: Point) -> bool:
        single = out / "singles" / point.name
        timed("run", single, SCALE | point.labels | {"threads": threads}, "--in-process")
        return outcome(single) == outcome(out / "sharing" / "runs" / point.name)

    with ThreadPoolExecutor(allowed_cores() // threads) as pool:
        same = sum(pool.map(equals_single_run, finished))
    print(f"{same} of {len(finished)} points have the numbers and the ledger of a single run at their thread count")


def main() -> None:
    stages = {stage.__name__: stage for stage in (tuning, methods, quotas, repair, aligning, table, sharing)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("stages", nargs="+", choices=stages)
    options = parser.parse_args()
    make_store(options.data, options.out / "store")
    for name in options.stages:
        stages[name](options.out / "store", options.out)


if __name__ == "__main__":
    main()
