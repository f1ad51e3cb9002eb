"""`amu run` from start to finish: in process, through Ray, and through Ray with a SIGKILL half way.

    python benchmarks/full_run.py DATA OUT [settings of amu run]

Prints each one's time and peak private memory, and whether all three gave the same numbers.
"""

import argparse
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from amu.evaluation.results import INCIDENTAL
from amu.learner.runs.folder import RunFolder

SAMPLE_SECONDS = 5  # reading memory maps takes time from the run


def private_bytes(command: psutil.Popen) -> int:
    total = 0
    with suppress(psutil.Error):
        for process in command, *command.children(recursive=True):
            with suppress(psutil.Error):
                total += process.memory_full_info().uss
    return total


def measure(name: str, arguments: list[Any], kill_after: float = float("inf")) -> float:
    started, peak = time.monotonic(), 0
    command = psutil.Popen([Path(sys.executable).with_name("amu"), "run", *arguments], stdout=subprocess.DEVNULL)
    while command.poll() is None:
        peak = max(peak, private_bytes(command))
        if time.monotonic() - started > kill_after:
            command.kill()
        with suppress(psutil.TimeoutExpired):
            command.wait(SAMPLE_SECONDS)
    if command.returncode > 0:
        sys.exit(command.returncode)
    seconds = time.monotonic() - started
    print(f"{name:<12} {seconds:7.1f} s {peak / 1e9:6.2f} GB", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    options, settings = parser.parse_known_args()
    folders = {name: options.out / name for name in ("in-process", "ray", "resumed")}
    arguments = {name: [options.data, "--out", folder, *settings] for name, folder in folders.items()}

    alone = measure("in process", [*arguments["in-process"], "--fresh", "--in-process"])
    through_ray = measure("Ray", [*arguments["ray"], "--fresh"])
    print(f"Ray adds {through_ray / alone - 1:.1%}", flush=True)
    measure("until killed", [*arguments["resumed"], "--fresh"], kill_after=through_ray / 2)
    measure("resumed", arguments["resumed"])

    results = [found for folder in folders.values() if (found := RunFolder(folder).read_results())]
    tasks = [[task.model_dump(exclude=INCIDENTAL) for task in found.tasks] for found in results]
    print("Same losses, swaps and accuracies:", tasks[0] == tasks[1] == tasks[2])
    print("Average incremental accuracy:", results[1].average_accuracy)


if __name__ == "__main__":
    main()
