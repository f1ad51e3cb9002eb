import json
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import load_file

from amu.cluster import run
from amu.evaluation.results import INCIDENTAL
from amu.learner.objective import Step
from amu.learner.runs.folder import RunFolder
from amu.learner.settings import Settings
from amu.memory import Store

ROOT = Path(__file__).parents[1]
AMU = Path(sys.executable).with_name("amu")

# A threshold of 1 and little training make sure that classes are swapped.
QUICK = {"device": "cpu", "tasks": 3, "exemplars": 6, "epochs": 2, "batch_size": 16, "threshold": 1.0}
QUICK |= {"threads": 1}  # tests run two at a time, and these batches gain nothing from more


def write_class(folder, count, seed, side=16):
    """Noise round a colour, so that classes can be learned but not perfectly."""
    folder.mkdir(parents=True, exist_ok=True)
    colour = np.random.default_rng(list(folder.name.encode())).uniform(100, 150, 3)
    random = np.random.default_rng(seed)
    for number in range(count):
        pixels = colour + random.normal(0, 15, 3) + random.normal(0, 30, (side, side, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.png")


def write_data(root, names="abcdef", train=20, test=5):
    for seed, name in enumerate(names):
        write_class(root / "train" / name, train, seed)
        write_class(root / "test" / name, test, 1000 + seed)
    return root


def quick_run(data, out, fresh=False, observer=None, **changes):
    return run(data, out, Settings.checked(QUICK | {"in_process": True} | changes), fresh=fresh, observer=observer)


def flags(**changes):
    return [f"--{name.replace('_', '-')}={value}" for name, value in (QUICK | changes).items()]


def outcome(out):
    """Everything in a run's results that doesn't depend on the clock."""
    tasks = json.loads((out / "results.json").read_text())["tasks"]
    return [{key: value for key, value in task.items() if key not in INCIDENTAL} for task in tasks]


def contents(store):
    with Store(store) as opened:
        return {name: (set(index.train), set(index.test)) for name, index in opened.classes().items()}


def counts(store):
    return {name: (len(train), len(test)) for name, (train, test) in contents(store).items()}


def stored_pixels(store, name, size):
    with Store(store) as opened:
        return opened.fetch("train", {name: opened.classes()[name].train}).pixels(size)


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def exemplar_ids(out, task):
    tensors = load_file(RunFolder(out).checkpoint(task))
    groups = np.split(tensors["exemplar_ids"], tensors["exemplar_counts"].cumsum()[:-1])
    return dict(zip(RunFolder(out).read_results().classes, map(set, groups), strict=False))


def step_of(**fields):
    """A step that has only what a loss reads."""
    return Step(**dict.fromkeys(Step.__dataclass_fields__) | fields)


def blobs(sizes, width=6, seed=0):
    """Features round one centre for each class, and their labels. The centres are the same for every seed."""
    random, labels = np.random.default_rng(seed), np.repeat(range(len(sizes)), sizes)
    centres = np.random.default_rng(1).normal(size=(len(sizes), width))
    return centres[labels] + random.normal(size=(len(labels), width)), labels


def every_byte(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


def taught_and_scored(metrics):
    return {name: (entry.taught, entry.scored) for name, entry in metrics.classes.items()}
