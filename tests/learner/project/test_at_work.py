"""What a project at work needs: an operating point, corrections, explanations, packing and sorting."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from colours import picture, write
from helpers import every_byte
from PIL import Image
from sklearn.metrics import f1_score

from amu.evaluation.class_metrics import class_metrics
from amu.evaluation.contest import contest
from amu.evaluation.project_report import confusion_matrix
from amu.learner import Recognizer
from amu.learner.inference.classifier import Classifier
from amu.learner.inference.heat_map import CELLS, heat_map
from amu.learner.project.dataset import DatasetVersion, Entry
from amu.learner.project.fitting import fit
from amu.learner.project.folder import ProjectFolder
from amu.learner.project.operating_point import OperatingPoint, thresholds_for
from amu.learner.project.sorting import UNSURE_FOLDER
from amu.learner.project.unlabelled import Unlabelled
from amu.memory import InputError

REDDISH, BETWEEN = (185, 55, 40), (120, 120, 40)


def shots(random, objects, shots_of_each=4):
    """Two overlapping classes. Returns features, labels and groups."""
    labels = np.arange(objects) % 2
    centres = random.normal(size=(objects, 8)) + 2 * labels[:, None] * np.eye(8)[0]
    features = centres.repeat(shots_of_each, 0) + 0.1 * random.normal(size=(objects * shots_of_each, 8))
    return features.astype(np.float32), labels.repeat(shots_of_each), np.arange(objects).repeat(shots_of_each) * 4


@pytest.mark.parametrize("point", [OperatingPoint(good="0", miss=0.1), OperatingPoint(precision=0.9)])
def test_an_operating_point_holds_on_new_objects_and_is_not_needlessly_strict(point):
    risks, unsure = [], []
    for seed in range(25):
        features, labels, groups = shots(random := np.random.default_rng(seed), 160)
        dataset = DatasetVersion({row: Entry(str(label)) for row, label in enumerate(labels)})
        fitted = fit(features, dataset, groups)
        thresholds, answers, _ = thresholds_for(point, fitted, dataset, groups)
        found = []
        for row, label in zip(*shots(random, 400, 1)[:2], strict=True):
            shares, unfamiliar = fitted.classifier.judge(row)
            is_unsure = thresholds.is_unsure(str(shares.argmax()), shares.max(), unfamiliar)
            found.append((label, None if is_unsure else shares.argmax()))
        at_risk = [each for each in found if (each[0] == 1 if point.good else each[1] is not None)]
        risks.append(np.mean([answer not in (label, None) for label, answer in at_risk]))
        unsure.append(np.mean([answer is None for _, answer in found]) - answers.unsure / answers.images)
    assert 0.07 < np.mean(risks) < 0.105
    assert abs(np.mean(unsure)) < 0.02


def test_an_operating_point_follows_the_project_and_reaches_every_interface(amu, project, tmp_path):
    write(tmp_path / "close", REDDISH, range(30), "worn")
    recognizer = Recognizer(project, float32=True)
    recognizer.teach(tmp_path / "close")
    status, printed, _ = amu("project", "threshold", project, "--good", "RED", "--miss", "5 %")
    assert (status, "at most 5% of defects may pass as 'red'" in printed) == (0, True)
    answers = recognizer.status().answers
    assert (answers.images, answers.good, answers.missed <= 1, answers.unsure > 0) == (60, 15, True, True)

    write(tmp_path / "new", "red", range(100, 130))
    predictions = recognizer.predict(tmp_path / "new")
    assert {(each.label, each.likeliest) for each in predictions if each.unsure} == {(None, "red")}
    assert recognizer.evaluate(tmp_path / "new/red").answers.unsure == sum(each.unsure for each in predictions)
    assert "unsure" in amu("predict", project, "new")[1]
    assert ",True,red\r\n" in amu("predict", project, "new", "--csv")[1]
    recognizer.export(tmp_path / "model.onnx")
    images = np.array([Image.open(each.path) for each in predictions])
    exported = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["unsure"], {"images": images})[0]
    assert exported.tolist() == [each.unsure for each in predictions]

    assert recognizer.rename("red", "fine").answers == answers
    assert "now answers 'unsure' in place of fine" in " ".join(recognizer.forget("worn").notes)
    assert {each.label for each in recognizer.predict(tmp_path / "new")} == {None}
    assert recognizer.set_operating_point().answers is None
    assert recognizer.undo().answers.passed == 0
    assert recognizer.forget("fine").answers is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--good red --miss 1%", "takes images of 99 different defects"),
        ("--good red --miss 5", "such as 0.05 or 5%"),
        ("--good red --miss few", "not a share"),
        ("--good blue --miss 0.2", "no class 'blue'"),
        ("--good= --miss 0.2", "give --good CLASS with"),
        ("--miss 0.2", "give --good CLASS with"),
        ("--precision 0.9 --off", "give --good CLASS with"),
    ],
)
def test_an_operating_point_that_cant_be_met_changes_nothing(amu, project, options, message):
    before = (project / "model.safetensors").read_bytes()
    status, _, error = amu("project", "threshold", project, *options.split())
    assert (status, message in error, (project / "model.safetensors").read_bytes() == before) == (2, True, True)


def test_no_later_change_fails_for_an_operating_point(project):
    recognizer = Recognizer(project)
    recognizer.teach({"blue": [picture("blue", seed) for seed in range(15)]})
    recognizer.set_operating_point(good="red", miss=0.05)
    assert recognizer.forget("blue").answers.passed == 0
    relabelled = recognizer.teach({"fine": [picture("red", seed) for seed in range(15)]})
    assert (relabelled.answers, any("'red' is gone" in note for note in relabelled.notes)) == (None, True)
    recognizer.undo()
    recognizer.rename("red", "rot")
    recognizer.forget("rot")
    assert list(recognizer.undo().classes) == ["green"]


def test_a_blank_frame_is_unfamiliar_even_where_its_colour_was_taught(project, tmp_path):
    noise = np.random.default_rng(0).normal(0, 2, (6, 48, 64, 3))
    frames = (noise + np.array([4, 128, 250, 4, 5, 6])[:, None, None, None]).clip(0, 255).astype(np.uint8)
    recognizer = Recognizer(project)
    recognizer.teach({"dark": frames[3:]})
    recognizer.export(tmp_path / "model.onnx")
    assert [each.unfamiliar for each in recognizer.predict(frames)] == [True] * 6
    assert onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": frames})[1].all()
    assert "3 are so plain" in recognizer.set_operating_point(good="dark", miss=0.2).notes[0]


def test_a_label_is_corrected_or_confirmed_by_its_name_and_not_questioned_again(amu, project, tmp_path):
    recognizer, wrong = Recognizer(project), write(tmp_path / "wrong", "green", [50, 51], "red")
    recognizer.teach({colour: [picture(colour, seed) for seed in range(100, 135)] for colour in ("red", "green")})
    assert recognizer.teach(wrong / "red").suspects == 2
    assert "Labels corrected: 1." in amu("project", "relabel", project, "--image=red/green-50.png", "--label=Green")[1]
    assert (recognizer.status().suspects, recognizer.status().classes["green"].taught) == (1, 51)
    assert recognizer.relabel({wrong / "red/green-51.png": "red"}).suspects == 0
    assert recognizer.teach({"red": [wrong / "red/green-51.png", picture("red", 70)]}).suspects == 0
    assert [recognizer.undo().suspects for _ in range(3)] == [0, 1, 2]
    with pytest.raises(InputError, match="nothing was relabelled"):
        recognizer.relabel({"red/green-50.png": "green", "nowhere.png": "red"})


def test_sorted_images_are_copies_that_can_be_taught(amu, project, tmp_path):
    recognizer = Recognizer(project)
    recognizer.rename("red", "../rot")
    for place, colour in ("a", "red"), ("b", "red"), ("c", "green"), ("d", "blue"):
        (tmp_path / "new" / place).mkdir(parents=True)
        Image.fromarray(picture(colour, ord(place))).save(tmp_path / "new" / place / "x.png")
    expected = {"%2E.%2Frot/x.png", "%2E.%2Frot/x (2).png", "green/x.png", f"{UNSURE_FOLDER}/x.png"}
    for _ in range(2):
        assert amu("predict", project, "new", "--sort-into", "sorted")[0] == 0
        assert {str(file.relative_to("sorted")) for file in Path("sorted").glob("*/*")} == expected
    assert len(list(tmp_path.glob("new/*/x.png"))) == 4
    taught = {name: entry.taught for name, entry in recognizer.teach("sorted").classes.items()}
    assert taught == {"../rot": 17, "green": 16}
    assert amu("predict", project, "new", "--sort-into", "new/sorted")[0] == 2


def test_unlabelled_images_between_two_classes_come_first_and_taught_ones_never(project, tmp_path):
    write(write(tmp_path / "new", "red", [0, *range(50, 56)]), BETWEEN, [0], "between")
    shutil.copy(tmp_path / "new/red/red-50.png", tmp_path / "new/copy.png")
    (tmp_path / "new/broken.png").write_bytes(b"no image")
    unlabelled, predictor, folder = (
        Unlabelled(tmp_path / "new"),
        Recognizer(project).predictor(),
        ProjectFolder(project),
    )
    assert unlabelled.count_unseen(predictor.model) == 10
    unlabelled.look(predictor)
    write(tmp_path / "new", "red", [56])
    assert unlabelled.count_unseen(predictor.model) == 1
    found = unlabelled.suggestions(predictor.model, folder.dataset(folder.read().manifest.versions).entries, 20)
    assert (len(found), Path(found[0].item.path).parent.name) == (7, "between")


def test_the_heat_map_peaks_where_the_evidence_is():
    def brightest(pixels):
        return pixels.max((1, 2, 3))[:, None].astype(np.float32)

    square = np.zeros((64, 64, 3), np.uint8)
    square[19:21, 43:45] = 255
    classifier = Classifier(np.array([[0.0], [1.0]]), np.array([0.0, -100]), np.zeros((1, 1)), np.inf)
    heat = heat_map(square, brightest, classifier)
    assert (divmod(heat.argmax(), CELLS), heat[6, 1]) == ((2, 5), 0)


def test_an_explanation_names_the_nearest_taught_images(amu, project, reference, data, tmp_path):
    files = write(tmp_path / "new", "red", range(60, 63), "<b>") / "<b>"
    Recognizer(project).teach(files)
    (found,) = json.loads(amu("project", "explain", project, files / "red-61.png", "--json")[1])
    assert (found["neighbours"][0]["name"], found["neighbours"][0]["similarity"]) == (
        "<b>/red-61.png",
        pytest.approx(1),
    )
    assert ({each["label"] for each in found["neighbours"]} <= {"red", "<b>"}, len(found["neighbours"])) == (True, 5)
    for _ in range(2):
        assert amu("project", "explain", project, files)[0] == 0
    page = Path("why.html").read_text()
    assert (page.count("<img"), "<b><b>" in page) == (3 * 7, False)
    Path("mine.html").write_text("mine")
    assert (amu("project", "explain", project, files, "--out=mine.html")[0], Path("mine.html").read_text()) == (
        2,
        "mine",
    )
    (of_a_run,) = Recognizer(reference).explain(data / "test/a/0.png")
    assert (of_a_run.heat.shape, of_a_run.neighbours) == ((CELLS, CELLS), ())


def test_a_packed_project_has_no_image_and_learns_as_the_whole_one_does(amu, project, tmp_path):
    whole, packed = Recognizer(project), Recognizer(tmp_path / "packed")
    whole.teach(write(tmp_path / "secret", "green", [50], "red") / "red")
    assert amu("project", "pack", project, "packed")[0] == 0
    content = every_byte(tmp_path / "packed")
    for trace in picture("red", 0).tobytes(), b"green-50", b"data:image":
        assert (trace in every_byte(project), trace in content) == (True, False)
    images = [picture(colour, 99) for colour in ("red", "green", "blue")]
    assert packed.predict(images) == whole.predict(images)
    for each in whole, packed:
        each.teach({"blue": [picture("blue", seed) for seed in range(9)]})
    assert packed.predict(images) == whole.predict(images)

    nearest = packed.explain(images[0])[0].neighbours[0]
    assert (nearest.label, nearest.image) == ("red", None)
    assert packed.forget(images=str(nearest.id)).classes["red"].taught == 15
    assert list(packed.forget("green").classes) == ["blue", "red"]
    for settings in {"fine_tune": True}, {"framing": "crop"}:
        with pytest.raises(InputError, match="packed"):
            packed.teach({"blue": picture("blue", 20)}, **settings)
    assert amu("project", "pack", project, "packed")[0] == 2


def test_macro_f1_and_the_confusion_matrix_are_scikit_learns():
    from sklearn.metrics import confusion_matrix as expected_matrix

    random = np.random.default_rng(0)
    labels, groups = random.choice(4, 300, p=[0.6, 0.2, 0.1, 0.1]), np.arange(300)
    poor, better = (np.where(random.random(300) < share, labels, random.integers(4, size=300)) for share in (0.4, 0.7))
    metrics, result = class_metrics("abcd", labels, poor, groups), contest(labels, poor, better, groups)
    assert list(confusion_matrix(metrics).values()) == expected_matrix(labels, poor).tolist()
    expected = [100 * f1_score(labels, each, average="macro") for each in (poor, poor, better)]
    assert [metrics.macro_f1, result.before, result.after] == pytest.approx(expected)
    assert (result.is_won, contest(labels, better, poor, groups).is_won) == (True, False)


def test_a_gain_on_one_object_is_taken_for_luck_however_often_it_was_shot():
    labels, before = np.arange(200) // 10 % 2, np.arange(200) // 10 % 2
    before[:40] ^= 1
    after = before.copy()
    after[:20], after[40:50] = labels[:20], labels[40:50] ^ 1
    assert contest(labels, before, after, np.arange(200)).is_won
    assert not contest(labels, before, after, np.arange(200) // 10).is_won
