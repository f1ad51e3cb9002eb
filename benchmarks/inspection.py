"""A project at work, on a folder of photos with train/ and test/. PROJECT has been taught train/, and is not changed.

    python benchmarks/inspection.py PROJECT PHOTOS operating-point heat-map --good CLASS
    python benchmarks/inspection.py PROJECT PHOTOS labelling

`operating-point` asks to miss at most 5% of defects, and counts on test/. `heat-map` needs masks/, with a PNG for each
defect in test/. `labelling` starts from two labelled photos a class, and labels more, 20 at a time, in the review
page's order and at random.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from amu.learner import Recognizer
from amu.learner.inference.heat_map import CELLS
from amu.learner.project.dataset import DatasetVersion, Entry
from amu.learner.project.fitting import fit
from amu.learner.project.groups import find_groups
from amu.learner.project.inputs import items_of
from amu.learner.project.unlabelled import most_useful

STARTS, AT_ONCE, MOST_LABELS = 5, 20, 300


def operating_point(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        recognizer = Recognizer(shutil.copytree(options.project, Path(folder, "project")))
        print("Expected:", recognizer.set_operating_point(good=options.good, miss=0.05).answers.in_words())
        found = recognizer.evaluate(options.photos / "test")
    print(f"On test/: {found.answers.in_words()} Accuracy {found.accuracy:.1f}%, macro-F1 {found.macro_f1:.1f}%.")


def heat_map(options: argparse.Namespace) -> None:
    """Of one shot in `--every`. A hit is a hottest cell that has some of the mask."""
    recognizer, rows = Recognizer(options.project), []
    for mask in sorted(options.photos.glob("masks/*/*.png"))[:: options.every]:
        marked = np.asarray(Image.open(mask).convert("L")) > 127
        cells = np.array([[c.any() for c in np.array_split(row, CELLS, 1)] for row in np.array_split(marked, CELLS)])
        if mask.parent.name != options.good and cells.any():
            (found,) = recognizer.explain(options.photos / "test" / mask.parent.name / f"{mask.stem}.jpg")
            rows.append((cells.flat[found.heat.argmax()], cells.mean(), found.prediction.likeliest != options.good))
    table = np.array(rows, float)
    for name, part in {"All defects": table, "Those taken for a defect": table[table[:, 2] > 0]}.items():
        print(
            f"{name}, {len(part)} images: the peak is on it in {part[:, 0].mean():.0%}; chance {part[:, 1].mean():.0%}"
        )


def labelling(options: argparse.Namespace) -> None:
    predictor, splits = Recognizer(options.project).predictor(), {}
    for split in "train", "test":
        items = items_of(options.photos / split)
        labels = np.unique([Path(item.path).parent.name for item in items], return_inverse=True)[1]
        splits[split] = np.array([seen.features for seen in predictor.look_at(items, 1)]), labels
    (features, labels), (test_features, test_labels) = splits.values()
    for order in "suggested", "random":
        curves = []
        for start in range(STARTS):
            random, curve = np.random.default_rng(start), {}
            chosen = np.concatenate([random.permutation(np.flatnonzero(labels == c))[:2] for c in np.unique(labels)])
            while len(chosen) <= MOST_LABELS:
                chosen = np.sort(chosen)
                dataset = DatasetVersion({int(row): Entry(f"{labels[row]:06}") for row in chosen})
                groups = find_groups(features[chosen], dataset.labels, dataset.given_groups)
                classifier = fit(features[chosen], dataset, groups).classifier
                predicted = (test_features @ classifier.weights.T + classifier.offsets).argmax(1)
                curve[len(chosen)] = 100 * (predicted == test_labels).mean()
                rest, count = np.setdiff1d(range(len(labels)), chosen), AT_ONCE - len(chosen) % AT_ONCE
                rest = (
                    rest[most_useful(features[rest], classifier, 50)]
                    if order == "suggested"
                    else random.permutation(rest)
                )
                chosen = np.append(chosen, rest[:count])
            curves.append(curve)
        print(order, *(f"{count}: {np.mean([each[count] for each in curves]):.1f}" for count in curves[0]), sep=", ")


def main() -> None:
    trials = {trial.__name__.replace("_", "-"): trial for trial in (operating_point, heat_map, labelling)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("project", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("trials", nargs="+", choices=trials)
    parser.add_argument("--good", help="the class of good parts")
    parser.add_argument("--every", type=int, default=1)
    options = parser.parse_args()
    for name in options.trials:
        trials[name](options)


if __name__ == "__main__":
    main()
