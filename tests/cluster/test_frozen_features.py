"""Frozen features on several workers."""

import shutil

import numpy as np
import pytest
from colours import picture, write
from helpers import QUICK, outcome, quick_run

from amu.cluster import sweep
from amu.cluster.private_ray import private_ray
from amu.learner import Recognizer
from amu.learner.models import frozen_backbone
from amu.learner.models.extractor import PretrainedExtractor
from amu.learner.models.feature_table import FeatureTable
from amu.learner.models.hardware import Hardware
from amu.learner.progress import SweepObserver
from amu.learner.settings import Settings
from amu.memory import Samples, Store
from amu.memory.packed_pixels import PackedPixels


def test_an_image_in_a_shared_table_is_neither_decoded_nor_computed(store, backbone, monkeypatch):
    with Store(store) as opened:
        pixels = PackedPixels.of(opened.fetch("train", {"a": opened.classes()["a"].train}), 80, "whole", 1)
    extractor = frozen_backbone.FrozenBackbone(str(backbone), 80).extractor(Hardware.find("cpu"))
    expected, decoded, decode = PretrainedExtractor.features(extractor, pixels), [], Samples.pixels
    table = FeatureTable.joined([extractor.table(pixels[:7], False), extractor.table(pixels[7:15], False)])
    monkeypatch.setattr(frozen_backbone, "shared_tables", [table])
    monkeypatch.setattr(Samples, "pixels", lambda self, *how: decoded.append(len(self)) or decode(self, *how))
    for _ in range(2):
        assert (np.array_equal(extractor.features(pixels), expected), sum(decoded)) == (True, 5)
    assert not np.array_equal(extractor.features(pixels, mirrored=True), expected)


@pytest.mark.slow
def test_a_sweep_and_a_teach_on_two_workers_give_what_one_process_does(amu, store, backbone, project, tmp_path):
    frozen = {"recipe": "pretrained", "backbone": str(backbone), "image_size": 32}
    quick_run(store, tmp_path / "alone", **frozen, seed=1)
    photos, copy = write(tmp_path / "photos", "blue", range(9)) / "blue", shutil.copytree(project, tmp_path / "copy")
    Recognizer(copy).teach(photos)
    observer, notices = SweepObserver(), []
    observer.notice = notices.append
    with private_ray(cpus=2) as head:
        settings = Settings.checked(QUICK | frozen | {"address": head.address})
        sweep(store, tmp_path / "out", {"seed": [0, 1]}, settings, observer=observer)
        status, printed, _ = amu("teach", project, photos, "--address", head.address, "--device=cpu")
    assert "Computed the images' features once, on 2 workers." in notices
    assert outcome(tmp_path / "out/runs/seed=1") == outcome(tmp_path / "alone")
    assert (status, "9 images on the cluster's 2 workers" in printed) == (0, True)
    assert Recognizer(project).predict(picture("blue", 20)) == Recognizer(copy).predict(picture("blue", 20))
