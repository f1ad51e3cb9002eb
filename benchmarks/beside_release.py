"""Whole commands of this code and of an earlier release, in alternate turns and from a cold start.

git worktree add OLD/amu COMMIT
python benchmarks/beside_release.py OLD OUT photos PHOTOS           # PHOTOS has train/ and test/
python benchmarks/beside_release.py OLD OUT run DATA [settings of amu run]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

AMU = Path(sys.executable).with_name("amu")


class Release:
    """Runs commands in a folder of its own, with the code in `source`, or else with the installed code."""

    def __init__(self, folder: Path, source: Path | None) -> None:
        folder.mkdir(parents=True)
        self.folder, self._environment = folder, os.environ | ({"PYTHONPATH": str(source)} if source else {})

    def time(self, *command: object) -> tuple[float, float]:
        """Seconds, and the peak memory of the command's own process in MB."""
        started = time.perf_counter()
        process = subprocess.Popen(
            [*map(str, command)], cwd=self.folder, env=self._environment, stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{command} failed")
        return time.perf_counter() - started, usage.ru_maxrss / 1e3


def compare(name: str, releases: list[Release], turns: int, measure: Callable[[Release], tuple[float, float]]) -> None:
    earlier, now = zip(*([measure(release) for release in releases] for _ in range(turns)), strict=True)
    medians = [median(seconds for seconds, _ in times) for times in (earlier, now)]
    print(f"{name}: {medians[1] / medians[0]:.2f} of the earlier time")
    for label, times, middle in zip(("earlier", "now"), (earlier, now), medians, strict=True):
        print(
            f"  {label:8}{middle:7.2f} s ({min(times)[0]:.2f} to {max(times)[0]:.2f}), {max(times)[1]:,.0f} MB",
            flush=True,
        )


def photos(releases: list[Release], data: Path, turns: int) -> None:
    first, second, *others = sorted((data / "train").iterdir())
    one, fifty = next(first.iterdir()), releases[0].folder.parent / "fifty"
    fifty.mkdir()
    for number, file in enumerate([file for folder in others for file in folder.iterdir()][:50]):
        shutil.copy(file, fifty / f"{number}{file.suffix}")

    def add_class(release: Release) -> tuple[float, float]:
        shutil.rmtree(release.folder / "copy", ignore_errors=True)
        shutil.copytree(release.folder / "project", release.folder / "copy")
        return release.time(AMU, "teach", "copy", fifty)

    compare("The first teach", releases, 1, lambda release: release.time(AMU, "teach", "project", first))
    for release in releases:
        release.time(AMU, "teach", "project", second)
        for folder, labels in (first, "one, not other"), (second, "other, not one"):
            release.time(AMU, "categories", "teach", "categories", folder, "--labels", labels)
    compare("Adding 50 photos", releases, turns, add_class)
    commands = {
        "Importing torch and timm": [sys.executable, "-c", "import torch, timm"],
        "One prediction": [AMU, "predict", "project", one],
        "A folder": [AMU, "predict", "project", data / "test", "--csv"],
        "One prediction of categories": [AMU, "categories", "predict", "categories", one],
    }
    for name, command in commands.items():
        compare(name, releases, turns, lambda release, command=command: release.time(*command))


def run(releases: list[Release], data: Path, turns: int, settings: list[str]) -> None:
    compare("A run", releases, turns, lambda release: release.time(AMU, "run", data, "--out=run", "--fresh", *settings))
    for release in releases:
        print(release.folder.name, json.loads((release.folder / "run/results.json").read_text())["average_accuracy"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("old", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("trial", choices=["photos", "run"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--turns", type=int, default=3)
    options, settings = parser.parse_known_args()
    out, data = options.out.resolve(), options.data.resolve()
    releases = [Release(out / "earlier", options.old.resolve()), Release(out / "now", None)]
    if options.trial == "photos":
        photos(releases, data, options.turns)
    else:
        run(releases, data, options.turns, settings)


if __name__ == "__main__":
    main()
