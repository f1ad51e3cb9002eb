"""On a CPU, a saved model computes on onnxruntime."""

import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import timm
import torch
from helpers import quick_run, write_class
from torch import nn

from amu.learner import Recognizer
from amu.learner.inference.onnx_extractor import OnnxExtractor
from amu.learner.models import onnx_conversion, onnx_files
from amu.learner.models.onnx_conversion import to_onnx
from amu.learner.models.onnx_smoothing import smooth
from amu.memory import InputError

COMMANDS = """
import sys
from amu.cli.main import main
for command in sys.argv[1:]:
    sys.argv = ["amu", *command.split()]
    main()
assert not {"torch", "timm"} & set(sys.modules)
"""


@pytest.fixture(scope="module")
def project(data, tmp_path_factory):
    """Its backbone is large enough to gain from int8."""
    torch.manual_seed(0)
    folder, arguments = tmp_path_factory.mktemp("wide"), {"depth": 1, "embed_dim": 384}
    model = timm.create_model("test_vit", **arguments)
    timm.models._hub.save_for_hf(model, folder / "backbone", model_args=arguments, safe_serialization=True)
    notes = Recognizer(folder / "p", device="cpu").teach(data, backbone=str(folder / "backbone"), image_size=32).notes
    assert notes[-1] == "Computed the features of 150 images on the CPU in int8."
    return folder / "p"


def shares(recognizer, images):
    return np.array([[each.top[name] for name in "abcdef"] for each in recognizer.predict(images, top=6)])


@pytest.mark.skipif(torch.cuda.is_available(), reason="category models would use the GPU")
def test_no_command_loads_torch_once_a_model_is_made(amu, project, reference, data, backbone, tmp_path):
    for name, folder in {"p": project, "run": reference, "data": data}.items():
        shutil.copytree(folder, tmp_path / name)
    write_class(tmp_path / "new", 5, 0)
    assert amu("predict", "run", "new")[0] == 0
    assert amu("categories", "teach", "m", "new", "--labels", "new", "--backbone", backbone)[0] == 0
    commands = ["predict p new", "predict p new --float32", "project evaluate p data", "teach p new", "predict run new"]
    commands += ["categories teach m data/test/a --labels a", "categories predict m new"]
    done = subprocess.run([sys.executable, "-c", COMMANDS, *commands], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_int8_is_near_float32_and_never_depends_on_other_images_or_on_threads(project, data):
    files = sorted(data.glob("test/*/*"))
    together = shares(Recognizer(project, device="cpu", threads=2), files)
    alone = Recognizer(project, device="cpu", threads=1)
    assert np.array_equal(together, np.concatenate([shares(alone, file) for file in files]))
    (hastened := Recognizer(project, device="cpu", threads=2)).predictor().extractor.hasten_lone_images()
    assert np.array_equal(together, np.concatenate([shares(hastened, file) for file in files]))
    assert 0 < np.abs(together - shares(Recognizer(project, float32=True), files)).mean() < 0.02


def test_graphs_are_made_again_if_lost_and_damage_is_explained(project, data, tmp_path):
    copy = shutil.copytree(project, tmp_path / "p")
    before, (quantised,) = shares(Recognizer(copy, device="cpu"), data / "test"), copy.glob("backbones/*.int8.onnx")
    quantised.write_bytes(quantised.read_bytes()[:1000])
    with pytest.raises(InputError, match=r"delete the \.onnx files"):
        Recognizer(copy, device="cpu").predict(data / "test")
    for file in copy.glob("backbones/*.onnx"):
        file.unlink()
    assert np.array_equal(shares(Recognizer(copy, device="cpu"), data / "test"), before)


@pytest.mark.parametrize("limit", ["LEAST_INT8_COSINE", "LEAST_FLOAT32_COSINE"])
def test_a_form_that_fails_its_check_is_not_used(project, data, tmp_path, monkeypatch, limit):
    copy, exact = shutil.copytree(project, tmp_path / "p"), shares(Recognizer(project, float32=True), data / "test")
    for file in copy.glob("backbones/*.onnx"):
        file.unlink()
    monkeypatch.setattr(onnx_conversion, limit, 1.1)
    monkeypatch.setattr(onnx_files, "_converted", onnx_files._converted.__wrapped__)
    monkeypatch.setattr("amu.learner.models.hardware.has_native_bfloat16", lambda: False)
    assert shares(Recognizer(copy, device="cpu"), data / "test") == pytest.approx(exact, abs=1e-3)
    assert not list(copy.glob("backbones/*.int8.onnx"))
    if limit == "LEAST_FLOAT32_COSINE":
        with pytest.raises(InputError, match="other features"):
            Recognizer(copy).export(tmp_path / "wrong.onnx")


def test_smoothing_evens_out_a_layers_inputs_and_changes_no_feature():
    torch.manual_seed(0)
    norm, first, layer = nn.LayerNorm(16), nn.Linear(16, 16), nn.Linear(16, 4)
    norm.weight.data, norm.bias.data = torch.logspace(-2, 2, 16), torch.randn(16) / 100
    graph = to_onnx(nn.Sequential(first, norm, layer, nn.Flatten()), 16)
    model, photos = onnx.load_from_string(graph), np.random.default_rng(0).integers(0, 256, (3, 16, 16, 3), np.uint8)
    smooth(model, photos)
    before, after = (OnnxExtractor(each, "", 1)(photos) for each in (graph, model.SerializeToString()))
    assert after == pytest.approx(before, abs=1e-3)
    (scale,) = (onnx.numpy_helper.to_array(each) for each in model.graph.initializer if each.name.endswith("1.weight"))
    assert scale.max() / scale.min() < 300


def test_a_classifier_that_was_fitted_on_exact_features_is_given_exact_features(project, data, tmp_path):
    quick_run(data, tmp_path, recipe="pretrained", backbone=str(project.parent / "backbone"), image_size=32)
    default, exact = (shares(Recognizer(tmp_path, device="cpu", float32=each), data / "test") for each in (False, True))
    assert (np.array_equal(default, exact), len(list(tmp_path.glob("model/backbones/*.int8.onnx")))) == (True, 1)
