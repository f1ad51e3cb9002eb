"""The speed figures for a GPU, on made-up images, with nothing downloaded. `make gpu-check` runs this.

python benchmarks/gpu_check.py [--device cpu --scale 0.02]    # to try it without a GPU
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

from amu.cluster import run
from amu.learner import Recognizer
from amu.learner.models.hardware import Hardware
from amu.learner.settings import Settings
from amu.memory import InputError, Source, ingest
from amu.memory.sources import Item

CLASSES = 20
RUNS = {
    "the defaults, through Ray": {"in_process": False},
    "--method balanced": {"method": "balanced"},
    "--method balanced --no-cuda-graphs": {"method": "balanced", "cuda_graphs": False},
    "--method balanced --batch-size 512": {"method": "balanced", "batch_size": 512},
    "--method balanced --recipe best": {"method": "balanced", "recipe": "best"},
    "--recipe paper": {"recipe": "paper"},
}


def picture(label: int, number: int, side: int) -> Image.Image:
    """Noise round a pattern that is the class's own."""
    pattern = np.random.default_rng(label).uniform(100, 150, (4, 4, 3)).repeat(side // 4, 0).repeat(side // 4, 1)
    noise = np.random.default_rng([label, number]).normal(0, 40, pattern.shape)
    return Image.fromarray((pattern + noise).clip(0, 255).astype(np.uint8))


def training(folder: Path, device: str, images: int) -> None:
    def item(label: int, number: int) -> Item:
        return Item(f"{label}/{number}", "train" if number % 6 else "test", lambda: picture(label, number, 32))

    classes = {f"class {label}": [item(label, number) for number in range(images)] for label in range(CLASSES)}
    ingest(folder / "store", Source(classes, near_copies=False))
    for number, (name, changes) in enumerate(RUNS.items()):
        settings = Settings.checked({"device": device, "tasks": 2, "epochs": 3, "in_process": True} | changes)
        started = time.perf_counter()
        last = run(folder / "store", folder / f"run-{number}", settings).tasks[-1]
        print(
            f"{name}: {last.train_images / last.train_seconds:,.0f} images a second in the second task, "
            f"{last.accuracy['cnn']:.0f}% right, {time.perf_counter() - started:.1f} s in all",
            flush=True,
        )


def predicting(folder: Path, device: str, images: int) -> None:
    """With the shape of DINOv2-small, and random weights."""
    model = timm.create_model("vit_small_patch14_dinov2", img_size=224)
    timm.models._hub.save_for_hf(model, folder / "backbone", model_args={"img_size": 224}, safe_serialization=True)
    (folder / "photos").mkdir()
    for number in range(images):
        picture(number % 2, number, 320).save(folder / "photos" / f"{number}.jpg")
    taught = {f"class {label}": [picture(label, number, 320) for number in range(4)] for label in range(2)}
    Recognizer(folder / "project", device=device).teach(taught, backbone=str(folder / "backbone"))
    for float32 in False, True:
        recognizer = Recognizer(folder / "project", device=device, float32=float32)
        recognizer.predict(folder / "photos/0.jpg")
        started = time.perf_counter()
        recognizer.predict(folder / "photos/1.jpg")
        one = time.perf_counter() - started
        recognizer.predict(folder / "photos")
        rate = images / (time.perf_counter() - started - one)
        print(f"predict, {float32=}: one image in {1000 * one:.0f} ms, a folder at {rate:,.0f} a second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--scale", type=float, default=1.0, help="of the number of images")
    options = parser.parse_args()
    try:
        print(Hardware.find(options.device).announcement(), f"torch {torch.__version__}.", flush=True)
    except InputError as error:
        sys.exit(str(error))
    with tempfile.TemporaryDirectory() as folder:
        training(Path(folder), options.device, round(600 * options.scale))
        predicting(Path(folder), options.device, round(1000 * options.scale))
    beside_plain = ["--device", options.device, "--images", str(round(25_600 * options.scale))]
    subprocess.run([sys.executable, Path(__file__).with_name("training_speed.py"), *beside_plain], check=True)


if __name__ == "__main__":
    main()
