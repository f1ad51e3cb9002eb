"""Write a tiny file of each stored format into this folder, as an archive named after the release.

    python tests/formats/make.py [NAME]

Run it once for each release that changes a format, and never replace an archive: test_formats.py opens them all.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import timm
from PIL import Image

TINY = """
from torch import nn

def tiny():
    return nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.ReLU())
"""
SETTINGS = "--in-process --device=cpu --threads=1 --tasks=3 --exemplars=2 --epochs=2 --backbone=tiny.py:tiny"
COMMANDS = {
    "ingest": "memory ingest store images",
    "run": f"run store --out run --threshold=1 {SETTINGS}",
    "sweep": f"sweep store --out sweep --grid method=amu,balanced {SETTINGS}",
    "teach": "teach project images --backbone backbone --image-size 32",
    "predict": "predict project images/a --json --float32",
    "teach categories": "categories teach categories.safetensors labels.csv --features features.csv",
    "predict categories": "categories predict categories.safetensors images/a --features features.csv --json",
    "teach deep categories": "categories teach deep.safetensors labels.csv --backbone backbone",
    "predict deep categories": "categories predict deep.safetensors images/a --backbone backbone --json",
    "predict others": "predict project others --json --float32",
}


def write_inputs(folder):
    random, labels, features = np.random.default_rng(0), ["image,first"], ["image,red,green,blue"]
    for name, colour in zip("abc", np.eye(3) * 150, strict=True):
        (folder / "images" / name).mkdir(parents=True)
        for number in range(5):
            size = (40, 16) if number else (72, 100)  # none is square, and one of each class is stored as JPEG
            pixels = (colour + random.integers(100, size=(4, 4, 3))).astype(np.uint8)
            Image.fromarray(pixels).resize(size, 0).save(folder / (file := f"images/{name}/{number}.png"))
            labels.append(f"{file},{int(name == 'a')}")
            features.append(",".join([file, *map(str, pixels.mean((0, 1)))]))
    for name, text in {"tiny.py": TINY, "labels.csv": "\n".join(labels), "features.csv": "\n".join(features)}.items():
        (folder / name).write_text(text)
    (folder / "others").mkdir()
    Image.fromarray(random.integers(1 << 12, size=(20, 30), dtype=np.uint16)).save(folder / "others/12-bit.png")
    Image.fromarray(random.integers(256, size=(9, 9, 3), dtype=np.uint8)).resize((900, 600)).save(
        folder / "others/large.jpg", quality=10
    )
    small = {"depth": 1, "embed_dim": 16, "num_classes": 0}
    model = timm.create_model("test_vit", **small)
    timm.models._hub.save_for_hf(model, folder / "backbone", model_args=small, safe_serialization=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write_inputs(folder := Path(name))
        amu = Path(sys.executable).with_name("amu")
        printed = {
            key: subprocess.check_output([amu, *line.split()], cwd=folder, text=True) for key, line in COMMANDS.items()
        }
        predicted = {key: json.loads(text) for key, text in printed.items() if key.startswith("predict")}
        (folder / "expected.json").write_text(json.dumps({"commands": COMMANDS, "printed": predicted}))
        shutil.rmtree(folder / "sweep/figures")
        for derived in *folder.rglob("report.html"), *folder.rglob("lock.mdb"):
            derived.unlink()
        shutil.make_archive(
            str(Path(__file__).with_name(sys.argv[1] if sys.argv[1:] else version("amu-continual"))), "xztar", folder
        )
