"""Tasks whose images stay compressed."""

import numpy as np
import pytest
import torch
from helpers import outcome, quick_run
from PIL import Image

from amu.learner.runs import plan
from amu.learner.training.augmentation import random_boxes, resized_crops
from amu.memory import Samples
from amu.memory.packed_pixels import PackedPixels
from amu.memory.records import encode


@pytest.mark.parametrize(
    "changes",
    [
        {"strategy": "nearest", "compare": "slp"},
        {"method": "der++", "update": "stream"},
        {"method": "bic", "update": "repair", "shift": 0},
    ],
    ids=lambda changes: str(next(iter(changes.values()))),
)
def test_they_give_the_same_numbers_and_never_decode_a_whole_task(data, tmp_path, monkeypatch, changes):
    changes = changes | {"tasks": 2, "epochs": 1}
    quick_run(data, tmp_path / "decoded", **changes)
    counts, decode = [], PackedPixels.__array__
    monkeypatch.setattr(PackedPixels, "__array__", lambda self, *_, **__: counts.append(len(self)) or decode(self))
    for limit in "MOST_DECODED_BYTES", "LARGEST_RAW_AREA":
        monkeypatch.setattr(plan, limit, 0)
    monkeypatch.setattr("amu.memory.packed_pixels.MOST_IN_MEMORY", 10_000)  # new classes, and not exemplars
    quick_run(data, tmp_path / "packed", **changes)
    assert outcome(tmp_path / "packed") == outcome(tmp_path / "decoded")
    assert 0 < np.median(counts) <= 20


def test_random_boxes_have_any_allowed_area_and_reach_every_edge():
    left, top, right, bottom = random_boxes(5000, 0.2, torch.Generator().manual_seed(0)).numpy().T
    areas, shapes = (right - left) * (bottom - top), (right - left) / (bottom - top)
    assert np.percentile(areas, [0, 50, 100]) == pytest.approx([0.2, 0.6, 1], abs=0.02)
    assert (shapes.min(), shapes.max()) == pytest.approx((3 / 4, 4 / 3), abs=0.01)
    assert [left.min(), top.min(), right.max(), bottom.max()] == pytest.approx([0, 0, 1, 1], abs=0.001)


def test_a_crop_comes_from_the_whole_stored_image_whatever_the_framing():
    image = np.zeros((256, 512, 3), np.uint8)
    image[128:, :64] = 255  # which a central crop would lose
    samples = Samples.of(np.arange(2), [encode(Image.fromarray(image)).packed] * 2)
    crops = resized_crops(PackedPixels.of(samples, 32, "crop", 2), torch.tensor([[0, 0.5, 0.125, 1], [0, 0, 0.5, 1]]))
    assert crops.mean((1, 2, 3)) / 255 == pytest.approx([1, 1 / 8], abs=0.02)


@pytest.mark.slow
def test_a_run_with_resized_crops_repeats(data, tmp_path):
    for name, area in {"first": 0.3, "again": 0.3, "other": 0.9}.items():
        quick_run(data, tmp_path / name, resized_crop=area, tasks=1, epochs=1)
    assert outcome(tmp_path / "first") == outcome(tmp_path / "again")
    assert outcome(tmp_path / "first")[0]["losses"] != outcome(tmp_path / "other")[0]["losses"]
