"""The last task of ImageNet-Subset, made up from crops of other photos: its memory, and its input pipeline.

    python benchmarks/large_tasks.py PHOTOS OUT memory pipeline

`memory` runs a tiny network at 224 px on ten new classes, beside 100 exemplars of each of 90 old ones. A new class has
1,300 photos, and then a tenth of that. `pipeline` makes batches of random resized crops of one such class, in turns
with torchvision's ImageFolder and DataLoader on the files that were ingested.
"""

import argparse
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from PIL import Image

from amu.learner.host import allowed_cores
from amu.memory import Source, Store, ingest, open_source
from amu.memory.sources import Item

OLD, NEW, EXEMPLARS, PHOTOS, SIDE = 90, 10, 100, 1300, 224
TINY = "from torch import nn\n\ndef tiny():\n    return nn.Conv2d(3, 8, 16, 16)\n"


def crop(files: list[Path], label: int, number: int, size: tuple[int, int]) -> Image.Image:
    photo, random = Image.open(files[label % len(files)]).convert("RGB"), np.random.default_rng([label, number])
    box = (np.array([0, 0, 0.8, 0.8]) + 0.2 * random.random(4)) * np.tile(photo.size, 2)
    return photo.resize(size, Image.Resampling.BILINEAR, tuple(box))


def memory(files: list[Path], out: Path) -> None:
    def items(label: int, count: int) -> list[Item]:
        splits = ["test"] * 2 + ["train"] * count
        return [
            Item(f"{label}/{n}", split, lambda n=n: crop(files, label, n, (341, 256))) for n, split in enumerate(splits)
        ]

    (out / "tiny.py").write_text(TINY)
    for photos in PHOTOS // 10, PHOTOS:
        counts = [EXEMPLARS if photos < PHOTOS else 0] * OLD + [photos] * NEW  # the store grows
        classes = {f"{label:03}": items(label, count) for label, count in enumerate(counts) if count}
        ingest(out / "store", Source(classes, near_copies=False))
        settings = f"--tasks 2 --first-task {OLD} --exemplars {EXEMPLARS} --epochs 1 --image-size {SIDE} --update none"
        settings += f" --backbone tiny.py:tiny --no-flip-average --class-order {','.join(map(str, range(OLD + NEW)))}"
        command = [Path(sys.executable).with_name("amu"), "run", "store", "--out=run", "--fresh", "--in-process"]
        process, peak = psutil.Popen([*command, *settings.split()], cwd=out, stdout=subprocess.DEVNULL), 0
        while process.poll() is None:
            with suppress(psutil.Error, IndexError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max(peak, int(status.partition("RssAnon:")[2].split()[0]))
            time.sleep(0.1)
        if process.returncode:
            sys.exit(process.returncode)
        print(f"{NEW * photos:,} new photos: {peak / 1e3:,.0f} MB of private memory at most", flush=True)


def pipeline(files: list[Path], out: Path) -> None:
    import torch
    from torchvision import datasets, transforms

    from amu.learner.models.hardware import Hardware
    from amu.learner.settings import Settings
    from amu.learner.training.exemplars import Images
    from amu.learner.training.training_set import TrainingSet

    (folder := out / "files" / "train" / "class").mkdir(parents=True, exist_ok=True)
    for number in range(PHOTOS):
        crop(files, number, number, (500, 375)).save(folder / f"{number}.jpg", quality=92)
    ingest(out / "one-class", open_source(out / "files"))
    with Store(out / "one-class") as store:
        images = Images.decode(store.fetch("train", {"class": store.classes()["class"].train}), SIDE, "whole", True)
    cpu = Hardware.claim("cpu", allowed_cores()).in_float32()
    ours = TrainingSet({"class": images}, {}, Settings(resized_crop=0.08).with_recipe(), 0, cpu).batches
    steps = [transforms.RandomResizedCrop(SIDE), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    dataset = datasets.ImageFolder(folder.parent, transforms.Compose([*steps, transforms.Normalize(0.47, 0.25)]))
    theirs = torch.utils.data.DataLoader(dataset, 128, True, num_workers=allowed_cores(), persistent_workers=True)

    rates: dict[str, list[float]] = {"torchvision": [], "AMU": []}
    for _ in range(4):
        for name, batches in zip(rates, (theirs, ours), strict=True):
            started = time.perf_counter()
            rates[name].append(sum(len(batch[1]) for batch in batches) / (time.perf_counter() - started))
    plain, own = (median(measured[1:]) for measured in rates.values())  # the first turn warms up
    print(f"Images a second: torchvision {plain:,.0f}, AMU {own:,.0f}. Ratio: {own / plain:.2f}")


def main() -> None:
    trials = {trial.__name__: trial for trial in (memory, pipeline)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("trials", nargs="+", choices=trials)
    options = parser.parse_args()
    options.out.mkdir(exist_ok=True)
    for name in options.trials:
        trials[name](sorted(options.photos.rglob("*.jpg"))[::7], options.out)


if __name__ == "__main__":
    main()
