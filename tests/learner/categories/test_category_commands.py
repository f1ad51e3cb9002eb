"""Label tables, features, `amu categories` and --compare."""

import json
from collections import Counter

import numpy as np
import pytest
import timm
import torch
from helpers import outcome, quick_run
from PIL import Image, ImageDraw
from timm.models._hub import save_for_hf

from amu.learner.categories.features import ImageFeatures, colour_histogram
from amu.learner.categories.labels import read_labels
from amu.learner.categories.sift import dense_sift
from amu.memory import InputError


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """Red and blue boxes and balls: 12 training objects and 4 test objects, in 9 views each."""
    root, random = tmp_path_factory.mktemp("shapes"), np.random.default_rng(0)
    rows = []
    for number in range(16):
        red, box = number % 2, number // 2 % 2
        (root / str(number)).mkdir()
        for view in range(9):
            image, (x, y) = Image.new("RGB", (64, 64)), random.integers(4, 24, 2)
            draw = getattr(ImageDraw.Draw(image), "rectangle" if box else "ellipse")
            draw([x, y, x + 24 + number, y + 30], "red" if red else "blue")
            image.save(root / f"{number}/{view}.png")
            rows.append(f"{number}/{view}.png,{red},{1 - red},{box},{1 - box}\n")
    for name, part in ("train", rows[:108]), ("test", rows[108:]):
        (root / f"{name}.csv").write_text("image,red,blue,box,ball\n" + "".join(part))
    numbers = (row.replace(",", ";").replace(";1", ";1,5") for row in rows)
    (root / "own.csv").write_text("image;a;b;c;d\n" + "".join(numbers))
    return root


@pytest.mark.parametrize(
    ("text", "convention"),
    [
        ("image,object,red,car\na.png,x,1,-1\nb.png,x,0,1\n", None),
        ("Labels\n\nFile;Red ;CAR\na.png;yes;No\nb.png;;YES\n;;\n", None),
        ("image,red,car\na.png,1.0,0\nb.png,,+1\n", None),
        ("image,red,car\na.png,1,no\nb.png,0,1\n", True),
    ],
)
def test_label_tables_as_people_write_them(tmp_path, text, convention):
    (tmp_path / "labels.csv").write_text(text)
    read = read_labels(tmp_path / "labels.csv", convention)
    assert (read.categories, read.files[0]) == (["red", "car"], str(tmp_path / "a.png"))
    assert np.nan_to_num(read.labels).tolist() == [[1, -1], [0, 1]]


def test_a_bad_cell_is_named(tmp_path):
    (tmp_path / "labels.csv").write_text("image,red,car\na.png,1,0\nb.png,1,maybe\n")
    with pytest.raises(InputError, match="line 3, column 'car': 'maybe'"):
        read_labels(tmp_path / "labels.csv")


def test_the_histogram_leaves_out_background_and_sift_follows_an_edge():
    image = np.zeros((128, 128, 3), np.uint8)
    image[:, 64:], image[:32, 64:], image[0, 0] = (255, 0, 0), (0, 0, 255), (0, 255, 0)
    histogram = colour_histogram(image)
    named = {ImageFeatures("parts").name(at): round(float(histogram[at]), 2) for at in np.flatnonzero(histogram)}
    assert named == {"colour #ea1515": 0.75, "colour #1515ea": 0.25}
    by_orientation = dense_sift(image).reshape(-1, 8, 16).sum((0, 2))
    assert by_orientation[0] > 0.95 * by_orientation.sum()


@pytest.mark.slow
def test_a_comparison_is_the_same_on_actors_and_in_process(amu, shapes, tmp_path):
    found = []
    for place in [], ["--in-process"]:
        tables = [shapes / "train.csv", shapes / "test.csv"]
        assert (
            amu("categories", "compare", *tables, "--out=out", "--features", shapes / "own.csv", "--orders=2", *place)[
                0
            ]
            == 0
        )
        learners = json.loads((tmp_path / "out" / "results.json").read_text())["learners"]
        found.append({name: (each["group_curves"], each["stored_vectors"]) for name, each in learners.items()})
    assert found[0] == found[1]
    assert learners["svm"]["balanced_accuracy"] == dict.fromkeys(["red", "blue", "box", "ball"], 100)
    (tmp_path / "out" / "report.html").unlink()
    assert (amu("report", "out")[0], "svm" in (tmp_path / "out" / "report.html").read_text()) == (0, True)
    assert amu("categories", "compare", tables[0], tables[0], "--out=out")[0] == 2


def answers(amu, *arguments):
    return [
        {name for name, score in view["confidence"].items() if (score or 0) > 0}
        for view in json.loads(amu("categories", "predict", *arguments, "--json")[1])
    ]


def test_teaching_from_a_table_with_parts(amu, shapes):
    assert amu("categories", "teach", "model", shapes / "train.csv", "--features=parts")[0] == 0
    # Single views are borderline, and the detectors' last digits depend on the processor.
    for number, truth in {15: {"red", "box"}, 12: {"blue", "ball"}}.items():
        votes = Counter(name for view in answers(amu, "model", shapes / str(number)) for name in view)
        assert {name for name, _ in votes.most_common(2)} == truth
    assert "other features" in amu("categories", "teach", "model", shapes / "test.csv", "--features=deep")[2]


def test_teaching_by_words_and_correcting_a_mistake_later(amu, shapes, tmp_path):
    torch.manual_seed(0)
    save_for_hf(timm.create_model("test_resnet"), str(tmp_path / "network"), safe_serialization=True)
    first = amu("categories", "teach", "model", shapes / "1", "--labels=Red, not blue", "--backbone=network")
    assert "needs both a yes and a no" in first[1]
    amu("categories", "teach", "model", shapes / "0", "--labels=blue; not red")
    amu("categories", "teach", "model", shapes / "2", "--labels=red")
    assert "red" in answers(amu, "model", shapes / "2/0.png")[0]
    amu("categories", "teach", "model", shapes / "2", "--labels=not red, blue")
    assert answers(amu, "model", shapes / "2/0.png", shapes / "1/0.png") == [{"blue"}, {"red"}]
    status, printed, error = amu("categories", "predict", "model", shapes / "1/0.png", shapes / "own.csv", "--explain")
    assert (status, "own.csv" in error, "1/0.png: red" in printed, "nodes for" in printed) == (2, True, True, True)

    (tmp_path / "network").rename("moved")
    assert "give it with --backbone" in amu("categories", "predict", "model", shapes / "2/0.png")[2]
    assert answers(amu, "model", shapes / "2/0.png", "--backbone=moved") == [{"blue"}]
    save_for_hf(timm.create_model("test_resnet"), str(tmp_path / "network"), safe_serialization=True)
    assert "other weights" in amu("categories", "predict", "model", shapes / "2/0.png")[2]


def test_compared_learners_are_scored_beside_a_run_and_change_nothing_in_it(data, reference, tmp_path):
    results = quick_run(data, tmp_path, compare="svm, clvq,SLP")
    assert list(results.average_accuracy) == ["cnn", "nme", "clvq", "slp", "svm"]
    assert min(results.tasks[-1].accuracy.values()) > 100 / 6
    for ours, plain in zip(outcome(tmp_path), outcome(reference), strict=True):
        assert ours | {"accuracy": {kind: ours["accuracy"][kind] for kind in plain["accuracy"]}} == plain
