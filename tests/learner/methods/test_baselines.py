"""WA, DER++ and ER-ACE against plain sums over images."""

from math import exp, log, nan
from statistics import fmean

import pytest
import torch
from helpers import quick_run, step_of
from safetensors.torch import load_file

from amu.learner.methods.der import DarkReplay
from amu.learner.methods.er_ace import ErAce
from amu.learner.methods.wa import WeightAligning
from amu.learner.runs.folder import RunFolder

LOGITS = torch.randn(5, 4, generator=torch.Generator().manual_seed(0))
ROWS, LABELS = LOGITS.tolist(), [2, 3, 3, 0, 1]  # three new images, and an exemplar of each of two old classes


def step(**more):
    return step_of(**{"logits": LOGITS, "labels": torch.tensor(LABELS), "new": 3, "old_classes": 2} | more)


def softmax(row):
    return [exp(value) / sum(map(exp, row)) for value in row]


def cross_entropy(images, first=0):
    return fmean(-log(softmax(ROWS[at][first:])[LABELS[at] - first]) for at in images)


def test_weight_alignings_loss():
    teacher = LOGITS[:, 2:] + 1
    distillation = fmean(
        -sum(p * log(q) for p, q in zip(softmax([v / 2 for v in old]), softmax([v / 2 for v in own[:2]]), strict=True))
        for old, own in zip(teacher.tolist(), ROWS, strict=True)
    )
    found = WeightAligning().loss(step(old_model=lambda _: teacher))
    assert found.item() == pytest.approx((cross_entropy(range(5)) + distillation) / 2)


def test_weight_aligning_gives_new_classes_the_old_ones_mean_length(data, tmp_path):
    quick_run(data, tmp_path, method="wa", tasks=2, epochs=1)
    lengths = load_file(RunFolder(tmp_path).checkpoint(1))["network.class_weights"].norm(dim=1)
    assert lengths[3:].mean().item() == pytest.approx(lengths[:3].mean().item(), rel=1e-5)


def test_dark_replays_loss():
    values = torch.tensor([[nan, nan]] * 3 + [[2.0, nan], [-1.0, 3.0]])
    targets = [2.0, 2.0, 2.0, 2.0], [-1.0, 3.0, -1.0, -1.0]
    squares = fmean((ROWS[3 + row][column] - targets[row][column]) ** 2 for row in range(2) for column in range(4))
    expected = cross_entropy(range(3)) + 0.3 * squares + 0.7 * cross_entropy([3, 4])
    assert DarkReplay(0.3, 0.7).loss(step(values=values)).item() == pytest.approx(expected)
    assert DarkReplay().loss(step(new=5)).item() == pytest.approx(cross_entropy(range(5)))


def test_er_aces_loss():
    """A new class has four times an old one's images, so a quarter of them count as buffered: here the second."""
    found = ErAce().loss(step(shares=torch.tensor([0.1, 0.1, 0.4, 0.4]), ids=torch.tensor([600, 1109, -9, 900, 900])))
    assert found.item() == pytest.approx(cross_entropy([1, 3, 4]) + cross_entropy(range(3), first=2))


@pytest.mark.parametrize(("method", "head", "has_biases"), [("replay", "linear", True), ("der++", "normalised", False)])
def test_the_head_setting_overrides_the_methods(data, tmp_path, method, head, has_biases):
    quick_run(data, tmp_path, method=method, head=head, tasks=2, epochs=1, update="recall")
    assert ("network.class_biases" in load_file(RunFolder(tmp_path).checkpoint(1))) == has_biases
