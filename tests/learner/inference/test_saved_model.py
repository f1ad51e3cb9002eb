"""A run's model predicts, is scored and exported, and serves a project as its backbone."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
from helpers import ROOT, quick_run, write_data
from PIL import Image

from amu.learner import Recognizer
from amu.learner.inference.classifier import FALSE_ALARMS, calibrate
from amu.learner.runs.folder import RunFolder
from amu.memory import InputError

OWN = "from torch import nn\ndef own(): return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU())"


@pytest.fixture
def in_float32(monkeypatch):
    """So that no rounding decides an image."""
    monkeypatch.setattr("amu.learner.models.hardware.has_native_bfloat16", lambda: False)


@pytest.mark.parametrize(
    "changes",
    [
        {"method": "bic"},
        {"method": f"{ROOT}/examples/ewc.py:Ewc", "backbone": "resnet32", "optimizer": "adam"},
        {"backbone": "test_vit", "optimizer": "adam", "learning_rate": 0.001},
        {"backbone": "own.py:own"},
        {"recipe": "pretrained", "backbone": "given", "image_size": 32, "flip_average": True},
        {"recipe": "pretrained", "backbone": "given", "image_size": 32, "fine_tune": True},
    ],
    ids=["bic", "linear", "timm", "own", "frozen", "fine-tuned"],
)
@pytest.mark.slow
def test_the_model_alone_gives_the_runs_last_recalls(amu, data, backbone, tmp_path, in_float32, changes):
    (tmp_path / "own.py").write_text(OWN)
    shutil.copytree(backbone, tmp_path / "given")
    last = quick_run(data, tmp_path / "run", **changes).tasks[-1]
    shutil.move(tmp_path / "run/model", tmp_path / "alone")
    for folder in "run", "given":
        shutil.rmtree(tmp_path / folder)
    (tmp_path / "own.py").unlink()
    metrics = json.loads(amu("project", "evaluate", "alone", data, "--json")[1])
    assert {name: entry["recall"] for name, entry in metrics["classes"].items()} == last.test_recall


def test_a_run_predicts_with_a_calibrated_confidence_and_exports(amu, reference, data, tmp_path):
    status, printed, _ = amu("predict", reference, data / "test", "--json", "--float32", "--top", 6)
    predictions, accuracy = json.loads(printed), RunFolder(reference).read_results().tasks[-1].accuracy["cnn"]
    assert status == 0
    assert 100 * np.mean([each["confidence"] for each in predictions]) == pytest.approx(accuracy, abs=12)
    assert sum(each["unfamiliar"] for each in predictions) <= 1
    assert "has learned from 120 of these" in amu("project", "evaluate", reference, data / "train")[1]

    assert amu("project", "export", reference, "model.onnx")[0] == 0
    session = onnxruntime.InferenceSession("model.onnx")
    labels = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
    shares, _ = session.run(None, {"images": np.stack([Image.open(each["path"]) for each in predictions])})
    assert shares == pytest.approx(np.array([[each["top"][name] for name in labels] for each in predictions]), abs=1e-4)


def test_an_unfinished_run_gives_its_latest_model_and_fresh_removes_only_ours(data, reference, tmp_path):
    folder = RunFolder(shutil.copytree(reference, tmp_path / "run"))
    results, recognizer = folder.read_results(), Recognizer(folder.path)
    folder.write_results(results.model_copy(update={"tasks": results.tasks[:1]}))
    assert recognizer.classes() == results.classes[:2]
    folder.write_results(results)
    assert (recognizer.classes(), len(list(folder.path.glob("model/backbones/*.safetensors")))) == (results.classes, 1)
    (folder.model_folder / "notes.txt").write_text("mine")
    folder.remove()
    assert [file.name for file in folder.model_folder.iterdir()] == ["notes.txt"]


def test_a_users_own_model_file_is_never_replaced(data, reference, tmp_path):
    folder = RunFolder(shutil.copytree(reference, tmp_path / "run"))
    (folder.model_folder / "model.safetensors").write_text("mine")
    quick_run(data, folder.path, fresh=True)
    with pytest.raises(InputError, match="move it away"):
        Recognizer(folder.path).classes()
    assert (folder.model_folder / "model.safetensors").read_text() == "mine"


@pytest.mark.parametrize(
    "command", ["teach {} digits", "project undo {}", "project status {}", "teach {}/model digits"]
)
def test_a_run_is_not_changed_as_a_project(amu, reference, tmp_path, command):
    shutil.copytree(reference, tmp_path / "run")
    status, _, error = amu(*command.format("run").split())
    assert (status, "--backbone" in error) == (2, True)


@pytest.mark.slow
def test_a_project_on_a_runs_backbone_is_not_judged_on_what_the_run_trained_on(amu, reference, data, tmp_path):
    said = amu("teach", "project", data / "train", "--backbone", reference)[1]
    assert ("run trained on them: 120 images" in said, Recognizer("project").status().accuracy) == (True, None)
    metrics = Recognizer("project").teach(write_data(tmp_path / "more", "xyzuvwgh") / "train")
    assert (metrics.classes["a"].scored, metrics.classes["g"].scored > 10) == (0, True)
    assert Recognizer("project").evaluate(data).accuracy > 20
    assert Recognizer("project").teach(data / "test/a", fine_tune=True).classes["b"].scored == 0


def test_calibration_finds_the_temperature_that_the_labels_were_drawn_at():
    random = np.random.default_rng(0)
    logits, novelty = random.normal(0, 6, (4000, 5)), random.normal(size=4000)
    labels = (logits / 4 + random.gumbel(size=logits.shape)).argmax(1)
    found = calibrate(logits, logits.argmax(1) == labels, novelty)
    assert found.temperature == pytest.approx(4, rel=0.1)
    assert (novelty > found.novelty_threshold).mean() == pytest.approx(FALSE_ALARMS, abs=0.001)
