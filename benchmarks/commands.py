"""Every command from a cold start, on made-up data sets of several sizes.

    python benchmarks/commands.py PHOTOS OUT [--classes 10 1000] [--only teach predict]

Each class is 50 random crops, at 96 px, of one photo from PHOTOS' folders. Its categories are its folder's name without
digits. Prints seconds, and the peak memory of the command's own process.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

AMU = Path(sys.executable).with_name("amu")
IMAGES, SIDE = 50, 96
BRIEFLY = "--tasks 10 --epochs 1 --image-size 16 --exemplars 4"
COMMANDS = {
    "--help": "--help",
    "demo": "demo --out out/demo",
    "memory ingest": "memory ingest out/store photos",
    "memory verify": "memory verify out/store",
    "run": f"run out/store --out out/run {BRIEFLY}",
    "report": "report out/run",
    "sweep": f"sweep out/store --out out/sweep {BRIEFLY} --grid method=amu,balanced",
    "memory stats": "memory stats out/store",
    "memory serve": "memory serve out/store",
    "memory stop": "memory stop out/store",
    "memory forget": "memory forget out/store --class 0",
    "teach": "teach out/project photos --backbone resnet18.a1_in1k --image-size 64",
    "teach one more": "teach out/project more",
    "predict": "predict out/project photos --csv",
    "project status": "project status out/project",
    "project evaluate": "project evaluate out/project photos",
    "project rename": "project rename out/project 0 zero",
    "project undo": "project undo out/project",
    "project redo": "project redo out/project",
    "project forget": "project forget out/project --class 1",
    "project export": "project export out/project out/model.onnx",
    "categories teach": "categories teach out/model train.csv",
    "categories predict": "categories predict out/model photos",
    "categories compare": "categories compare train.csv test.csv --out out/compared --orders 1",
}
SERVERS: dict[Path, subprocess.Popen] = {}


def make_data(photos: Path, folder: Path, classes: int) -> None:
    """The category tables each have a tenth of the classes, and at least five, as objects."""
    random, files = np.random.default_rng(0), sorted(photos.rglob("*.jpg"))
    chosen = [files[at] for at in random.choice(len(files), classes + 1, replace=False)]
    for number, file in enumerate(chosen):
        (place := folder / (f"photos/{number}" if number < classes else "more")).mkdir(parents=True)
        photo = Image.open(file).convert("RGB")
        for image in range(IMAGES):
            box = np.array([0, 0, 0.8, 0.8]) + 0.2 * random.random(4)
            photo.resize((SIDE, SIDE), box=tuple(box * np.tile(photo.size, 2))).save(place / f"{image}.jpg")
    kinds, objects = [re.sub(r"\d", "", file.parent.name) for file in chosen], max(5, classes // 10)
    for name, first in ("train", 0), ("test", objects):
        rows = [["image", "object", *sorted({*kinds})]]
        for number in range(first, first + objects):
            labels = [int(kind == kinds[number]) for kind in rows[0][2:]]
            rows += [[f"photos/{number}/{image}.jpg", number, *labels] for image in range(IMAGES)]
        (folder / f"{name}.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


def measure(command: str, folder: Path) -> str:
    """A server is timed until it is ready, and left for `stop`."""
    serves, started = command.startswith("memory serve"), time.perf_counter()
    output = subprocess.PIPE if serves else subprocess.DEVNULL
    process = subprocess.Popen([AMU, *command.split()], cwd=folder, stdout=output)
    if serves:
        process.stdout.readline()
        SERVERS[folder] = process
        return f"{time.perf_counter() - started:7.2f} s"
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if command.startswith("memory stop"):
        SERVERS.pop(folder).communicate()
    return "failed" if status else f"{seconds:7.2f} s {usage.ru_maxrss / 1e6:5.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--classes", type=int, nargs="+", default=[10, 1000])
    parser.add_argument("--only", nargs="+", default=COMMANDS, choices=COMMANDS)
    options = parser.parse_args()
    for classes in options.classes:
        if not (folder := options.out / f"{classes}-classes").exists():
            make_data(options.photos, folder, classes)
        shutil.rmtree(folder / "out", ignore_errors=True)
        print(f"{classes} classes")
        for name in options.only:
            print(f"  {name:20} {measure(COMMANDS[name], folder)}", flush=True)


if __name__ == "__main__":
    main()
