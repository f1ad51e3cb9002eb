import shutil
import signal
import sys

import pytest
from colours import picture
from helpers import quick_run, write_data
from hypothesis import settings

from amu.cli.main import main
from amu.learner import Recognizer
from amu.memory import ingest, open_source

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Category models keep their backbones in the user's cache."""
    with pytest.MonkeyPatch.context() as patches:
        patches.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Six classes, a to f, of 20 training and 5 test images. Tests that change data make their own."""
    return write_data(tmp_path_factory.mktemp("data"))


@pytest.fixture
def store(data, tmp_path):
    ingest(tmp_path / "store", open_source(data))
    return tmp_path / "store"


@pytest.fixture(scope="session")
def reference(data, tmp_path_factory):
    """The folder of an undisturbed run in process."""
    out = tmp_path_factory.mktemp("reference")
    assert any(task.swapped for task in quick_run(data, out).tasks)
    return out


@pytest.fixture
def amu(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["amu", *map(str, arguments)])
        status = 0
        try:
            main()
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return call


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """A tiny transformer in a folder, as timm saves one. Its random weights tell colours apart."""
    import timm
    import torch

    torch.manual_seed(0)
    folder, model = tmp_path_factory.mktemp("Backbone"), timm.create_model("test_vit", depth=1)
    timm.models._hub.save_for_hf(model, folder, model_args={"depth": 1}, safe_serialization=True)
    return folder


@pytest.fixture(scope="session")
def taught(backbone, tmp_path_factory):
    path = tmp_path_factory.mktemp("taught") / "project"
    images = {colour: [picture(colour, seed) for seed in range(15)] for colour in ("red", "green")}
    Recognizer(path).teach(images, backbone=str(backbone), image_size=32)
    return path


@pytest.fixture
def project(taught, tmp_path):
    """A copy, so every test also shows that a project can be moved."""
    return shutil.copytree(taught, tmp_path / "project")


@pytest.fixture
def training_wins(monkeypatch):
    """--fine-tune then keeps the trained backbone, whatever it scores."""
    from amu.learner.project.improving import Improver

    def keep(improver, change, candidate):
        improver.best = candidate
        improver.notes.append(candidate.remark)

    monkeypatch.setattr("amu.learner.models.pretrained.Pretrained.can_add_patches", False)
    monkeypatch.setattr(Improver, "_consider", keep)
