from math import cos, pi

import pytest
import torch
from helpers import quick_run
from torchvision.transforms import functional as reference

from amu.learner.inference.backbone_file import PIXEL_MEAN
from amu.learner.models.hardware import Hardware
from amu.learner.models.network import Network
from amu.learner.objective import Objective, Task
from amu.learner.settings import Settings
from amu.learner.training.augmentation import CutMix, Distortion, change_colours
from amu.learner.training.exemplars import Images
from amu.learner.training.optimizers import Optimizer
from amu.learner.training.stepper import Stepper
from amu.learner.training.training_set import TrainingSet

CPU = Hardware(torch.device("cpu"), torch.float32)


def tiny_network(classes=2):
    backbone = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    backbone.width = 3
    network = Network(lambda: backbone, head="linear")
    network.grow(classes, seed=0)
    return network


def test_colours_change_as_torchvision_changes_them():
    random = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, (6, 8, 8, 3), generator=random, dtype=torch.uint8)
    factors = 0.5 + torch.rand(3, 6, 1, 1, 1, generator=random)
    for at, found in enumerate(change_colours(pixels, *factors)):
        image = pixels[at].permute(2, 0, 1) / 255
        changes = reference.adjust_brightness, reference.adjust_contrast, reference.adjust_saturation
        for change, factor in zip(changes, factors[:, at].flatten().tolist(), strict=True):
            image = change(image, factor)
        torch.testing.assert_close(found, 255 * image.permute(1, 2, 0), atol=0.05, rtol=0)


def test_cutout_blanks_one_square_anywhere():
    pixels = Distortion(cutout=0.5)(torch.zeros(500, 8, 8, 3, dtype=torch.uint8), torch.Generator().manual_seed(0), CPU)
    assert (pixels.unique().tolist(), bool((pixels == pixels[..., :1]).all())) == ([0, PIXEL_MEAN], True)
    blank = pixels[..., 0] > 0
    heights, widths = blank.any(2).sum(1), blank.any(1).sum(1)
    assert (blank.sum((1, 2)) == heights * widths).all()
    assert (heights.unique().tolist(), widths.unique().tolist(), bool(blank.any(0).all())) == (
        [2, 3, 4],
        [2, 3, 4],
        True,
    )


def test_cutmix_weighs_each_label_by_its_pixels_and_keeps_exemplars_apart():
    class Brightness(Objective):
        def loss(self, step):
            seen.append((step.images[:, 0].mean((1, 2)), step.labels))
            return step.logits.sum() * 0 + step.labels[0]

    flat = [torch.full((1, 16, 16, 3), PIXEL_MEAN + 64 * n, dtype=torch.uint8).numpy() for n in range(3)]
    old, first, second = (Images.of(torch.tensor([n]).numpy(), pixels) for n, pixels in enumerate(flat))
    settings, network, seen = Settings().with_recipe(), tiny_network(3), []
    data = TrainingSet({"b": first, "c": second}, {"a": old}, settings, 0, CPU)
    task, optimizer = Task(1, 1, network, None, {}, data.batches.__iter__), Optimizer(network, settings, 20, CPU)
    stepper = Stepper(Brightness(), task, optimizer, CutMix(1, 0, CPU), 1, lambda _: None)
    stepper.train(data, data.passes(20))
    # An image's brightness is its label, so the mixed loss of the first must be its mean brightness.
    assert [float(loss) for loss in stepper.losses] == pytest.approx([float(means[0]) for means, _ in seen[::2]])
    assert {(float(means[2]), int(labels[2])) for means, labels in seen} == {(0, 0)}
    assert len({float(loss) for loss in stepper.losses}) > 10


@pytest.mark.parametrize(
    ("schedule", "shares"),
    [
        ("linear", [1 - n / 8 for n in range(8)]),
        ("cosine", [(1 + cos(pi * n / 8)) / 2 for n in range(8)]),
        ("step", [1] * 4 + [0.1] * 2 + [0.01] * 2),
    ],
)
def test_sgd_follows_its_schedule_with_momentum_and_decay(schedule, shares):
    hold = 0.7 if schedule == "step" else 0  # which has no effect on it
    network, settings = (
        tiny_network(),
        Settings(optimizer="sgd", schedule=schedule, warmup=0, hold=hold, weight_decay=0.5),
    )
    optimizer, weight, velocity = (
        Optimizer(network, settings.with_recipe(), 8, CPU),
        network.class_weights[0, 0].item(),
        0,
    )
    for share in shares:
        optimizer.set_next_rate()
        optimizer.step(3 * network.class_weights.sum())
        velocity = 0.9 * velocity + 3 + 0.5 * weight
        weight -= 0.1 * share * velocity
        assert network.class_weights[0, 0].item() == pytest.approx(weight, rel=1e-5)


def test_a_run_learns_with_all_of_them(data, tmp_path):
    stronger = {"colour": 0.05, "cutout": 0.25, "cutmix": 0.5, "optimizer": "sgd", "schedule": "cosine"}
    first, _ = quick_run(
        data, tmp_path, method="der++", tasks=2, first_epochs=8, epochs=1, learning_rate=0.01, **stronger
    ).tasks
    assert (len(first.losses), first.losses[-1] < first.losses[0]) == (8, True)
