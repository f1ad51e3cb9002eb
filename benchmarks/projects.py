"""`amu teach` and `amu predict` on a folder of photos with train/ and test/.

`accuracy` needs a multiple of four classes.

python benchmarks/projects.py PHOTOS OUT accuracy estimate speed export
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image, ImageOps

from amu.learner import Recognizer
from amu.learner.project.features import FeatureCache
from amu.learner.project.folder import ProjectFolder
from amu.memory.sources import Item

TURNS = 3
PLAIN_LOOP = """
import sys, time, pathlib, timm, torch
from PIL import Image
model = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, num_classes=0, img_size=224).eval()
prepare = timm.data.create_transform(224, crop_pct=1.0)
files, started = sorted(pathlib.Path(sys.argv[1]).glob("*/*")), time.perf_counter()
with torch.inference_mode():
    for start in range(0, len(files), 8):
        model(torch.stack([prepare(Image.open(file).convert("RGB")) for file in files[start : start + 8]]))
print(time.perf_counter() - started)
"""


def amu(*arguments: object) -> float:
    started = time.perf_counter()
    subprocess.run([Path(sys.executable).with_name("amu"), *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def files(folder: Path) -> dict[str, list[Path]]:
    return {each.name: sorted(each.iterdir()) for each in sorted(folder.iterdir())}


def in_parts(photos: Path, parts: int) -> list[dict[str, list[Path]]]:
    classes = files(photos / "train")
    return [
        {name: classes[name] for name in part}
        for part in np.random.default_rng(0).permutation(list(classes)).reshape(parts, -1)
    ]


def accuracy(photos: Path, out: Path) -> None:
    """Taught in parts of four classes, at once, and with a tenth of the labels wrong. Half way, the flag is counted."""
    parts, recognizer = in_parts(photos, len(files(photos / "train")) // 4), Recognizer(out / "parts")
    for number, part in enumerate(parts, 1):
        recognizer.teach(part)
        if number == len(parts) // 2:
            print(*recognizer.evaluate(photos / "test").notes)
    predictions = recognizer.predict(photos / "test")
    right = np.array([Path(each.path).parent.name == each.label for each in predictions])
    sure = np.array([each.confidence for each in predictions])
    print(f"In parts: {right.mean():.2%}. Mean confidence {sure.mean():.1%}; under 0.9: {sure[sure < 0.9].mean():.1%}")
    print(f"  of which {right[sure < 0.9].mean():.1%} are right ({(sure < 0.9).sum()} images)")
    (whole := Recognizer(out / "whole")).teach(photos / "train")
    print(f"At once: {whole.evaluate(photos / 'test').accuracy:.2f}%")

    random, classes = np.random.default_rng(0), files(photos / "train")
    labelled = [(name, file) for name in classes for file in classes[name]]
    wrong: dict[str, list[Path]] = {}
    for position in random.permutation(len(labelled))[: len(labelled) // 10]:
        name, file = labelled[position]
        wrong.setdefault(random.choice([other for other in classes if other != name]), []).append(file)
    noisy = Recognizer(shutil.copytree(out / "whole", out / "noisy"))
    suspects = noisy.teach(wrong).suspects
    print(f"With {len(labelled) // 10} wrong labels: {noisy.evaluate(photos / 'test').accuracy:.2f}%")
    print(f"  Probably mislabelled: {suspects}, against {whole.status().suspects} before")


def estimate(photos: Path, out: Path) -> None:
    """What a project says of itself after train/, beside what it does on test/."""
    recognizer = Recognizer(out / "whole")
    claimed, found = recognizer.teach(photos / "train"), recognizer.evaluate(photos / "test")
    predictions = recognizer.predict(photos / "test")
    for name, metrics in {"Estimated": claimed, "On test/": found}.items():
        low, high = metrics.interval
        print(f"{name}: {metrics.accuracy:.1f}% ({low:.0f} to {high:.0f})")
        print(f"  {metrics.scored} images in {metrics.groups} groups")
    print(f"  Mean confidence: {np.mean([each.confidence for each in predictions]):.1%}")
    print(f"  Flagged as unfamiliar: {np.mean([each.unfamiliar for each in predictions]):.1%}")


def speed(photos: Path, out: Path) -> None:
    """Whole commands, from a cold start. The classes that fill the projects are thumbnails with made-up features."""
    everything = sorted((photos / "train").glob("*/*"))
    (out / "fifty").mkdir()
    for number, file in enumerate(everything[:50]):
        shutil.copy(file, out / "fifty" / f"{number}{file.suffix}")
    for classes in 10, 1000:
        _filled(project := out / f"of-{classes}", classes, everything[-1])
        copies = [shutil.copytree(project, out / f"of-{classes}-{turn}") for turn in range(TURNS)]
        print(f"Adding 50 photos to {classes} classes: {_spread([amu('teach', at, out / 'fifty') for at in copies])} s")
        print(f"  One prediction: {_spread([amu('predict', at, everything[0]) for at in copies])} s")
    (recognizer := Recognizer(out / "of-10")).predict(everything[0])
    plain, ours, plain_whole, whole = [], [], [], []
    for _ in range(TURNS):
        started = time.perf_counter()
        seconds = float(subprocess.check_output([sys.executable, "-c", PLAIN_LOOP, photos / "test"]))
        plain_whole.append(time.perf_counter() - started)
        whole.append(amu("predict", out / "of-10", photos / "test"))
        started = time.perf_counter()
        count = len(recognizer.predict(photos / "test"))
        ours.append(count / (time.perf_counter() - started))
        plain.append(count / seconds)
    print(f"A folder: plain {_spread(plain)}, AMU {_spread(ours)} images a second")
    print(f"  Ratio: {median(ours) / median(plain):.2f}")
    print(f"As whole programs: plain {_spread(plain_whole)} s, AMU {_spread(whole)} s")
    print(f"  Ratio: {median(plain_whole) / median(whole):.2f}")


def _spread(values: list[float]) -> str:
    return f"{median(values):.1f} ({min(values):.1f} to {max(values):.1f})"


def _filled(project: Path, classes: int, photo: Path) -> None:
    Recognizer(project).teach({"first": photo})
    random, folder = np.random.default_rng(0), ProjectFolder(project)
    images = {f"class {n}": random.integers(256, size=(50, 16, 16, 3), dtype=np.uint8) for n in range(classes - 1)}
    kept = FeatureCache(folder.features / folder.read().manifest.versions[-1].features)
    for pixels in images.values():
        ids = np.array([Item("", None, lambda each=each: Image.fromarray(each)).read().digest for each in pixels])
        features = (0.6 * (random.normal(size=384) + random.normal(size=(50, 384)))).astype(np.float32)
        kept.add([(ids, features)])
    Recognizer(project).teach(images)


def export(photos: Path, out: Path) -> None:
    """After `accuracy` or `estimate`."""
    import onnxruntime

    print(f"Exporting: {amu('project', 'export', out / 'whole', out / 'model.onnx'):.1f} s")
    session, chosen = onnxruntime.InferenceSession(out / "model.onnx"), sorted((photos / "test").glob("*/*"))[::5]
    labels = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
    opened = (np.asarray(ImageOps.exif_transpose(Image.open(file)).convert("RGB")) for file in chosen)
    shares = np.concatenate([session.run(None, {"images": pixels[None]})[0] for pixels in opened])
    for float32 in True, False:
        recognizer = Recognizer(out / "whole", float32=float32)
        predictions = recognizer.predict(chosen, len(labels))
        gap = np.abs(shares - [[each.top[label] for label in labels] for each in predictions]).max()
        alone = all(recognizer.predict(each.path, len(labels)) == [each] for each in predictions[::10])
        print(f"{float32=}: largest difference from ONNX over {len(chosen)} images {gap:.1e}; the same alone: {alone}")


def main() -> None:
    trials = {trial.__name__: trial for trial in (accuracy, estimate, speed, export)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("trials", nargs="+", choices=trials)
    options = parser.parse_args()
    options.out.mkdir(exist_ok=True)
    for name in options.trials:
        trials[name](options.photos, options.out)


if __name__ == "__main__":
    main()
