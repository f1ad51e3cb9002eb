from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from amu.learner.inference.backbone_file import PIXEL_MEAN, PIXEL_SPREAD
from amu.learner.models.backbones import convnet, resnet32
from amu.learner.models.cpu.small_maps import convolve
from amu.learner.models.hardware import Hardware
from amu.learner.models.inference_model import InferenceModel
from amu.learner.models.inputs import as_input
from amu.learner.models.network import Network
from amu.learner.runs.parts import Parts
from amu.learner.settings import Settings
from amu.learner.training.batches import Batches
from amu.learner.training.exemplars import Images
from amu.learner.training.loop import Trainer
from amu.learner.training.rounds import Rounds
from amu.learner.training.stream import Stream

FLOAT32 = Hardware(torch.device("cpu"), torch.float32)


def noise(count, side=16):
    return np.random.default_rng(count).integers(0, 256, (count, side, side, 3), np.uint8)


def batches(pixels, new, size, pad, flip):
    return Batches(pixels, torch.arange(len(pixels)), new, size, pad, flip, 0, FLOAT32)


@pytest.mark.parametrize(("new", "old", "size"), [(50, 0, 16), (33, 31, 16), (2, 70, 8), (1, 0, 128)])
def test_an_epoch_has_each_image_once_with_new_ones_first_in_each_batch(new, old, size):
    epoch = list(batches(noise(new + old), new, size, pad=0, flip=False))
    assert sorted(torch.cat([batch.labels for batch in epoch]).tolist()) == list(range(new + old))
    for batch in epoch:
        assert 0 < len(batch.labels) <= size
        assert (batch.labels < new).tolist() == [position < batch.new for position in range(len(batch.labels))]


@pytest.mark.parametrize("flip", [False, True])
def test_augmentation_is_every_shift_and_mirror_and_nothing_else(flip):
    image = noise(1)
    padded = np.pad(image[0], ((2, 2), (2, 2), (0, 0)), mode="reflect")
    crops = [padded[top : top + 16, left : left + 16] for top in range(5) for left in range(5)]
    crops += [crop[:, ::-1] for crop in crops] if flip else []
    (batch,) = batches(image.repeat(1000, 0), 1000, 1000, pad=2, flip=flip)
    assert batch.images.is_contiguous(memory_format=torch.channels_last)
    seen = (batch.images * PIXEL_SPREAD + PIXEL_MEAN).permute(0, 2, 3, 1).to(torch.uint8).numpy()
    assert {crop.tobytes() for crop in seen} == {crop.tobytes() for crop in crops}


@pytest.mark.parametrize("backbone", [convnet, resnet32])
@pytest.mark.parametrize("native", [False, True])
def test_the_frozen_copy_matches_the_network_whatever_else_is_in_the_batch(backbone, native):
    hardware = Hardware.claim("cpu", torch.get_num_threads()) if native else FLOAT32
    network, pixels = Network(backbone), noise(12)
    images = as_input(torch.from_numpy(pixels), torch.float32)
    with torch.no_grad():
        norms = [module for module in network.modules() if isinstance(module, torch.nn.BatchNorm2d)]
        for norm in norms:
            norm.weight.fill_(1)
        norms[0].weight[0] = -1  # which must not be folded across pooling
        for _ in range(20):
            network.backbone(images)
        expected = network.eval().backbone(images)
    frozen = InferenceModel(network, hardware)
    tolerance = 1e-4 if hardware.dtype == torch.float32 else 0.05
    for count in 12, 1:
        error = (frozen.features(pixels[:count]) - expected[:count]).norm(dim=1) / expected[:count].norm(dim=1)
        assert error.max() < tolerance


@pytest.mark.parametrize("side", [1, 3, 4])
def test_the_convolution_for_small_maps_has_torchs_gradients(side):
    torch.manual_seed(0)
    conv, maps = torch.nn.Conv2d(5, 7, 3, padding=1, bias=False), torch.randn(6, 5, side, side, requires_grad=True)
    gradient = torch.randn(6, 7, side, side)
    expected = torch.autograd.grad(conv(maps), [maps, conv.weight], gradient)
    found = torch.autograd.grad(convolve(conv, maps.bfloat16()).float(), [maps, conv.weight], gradient)
    assert all((one - other).norm() < 0.01 * other.norm() for one, other in zip(found, expected, strict=True))


def test_resnet32_has_the_published_size():
    assert sum(parameter.numel() for parameter in resnet32().parameters()) == 463_504


def test_growing_the_classifier_keeps_the_old_logits():
    network = Network(resnet32)
    network.grow(3, seed=0)
    features = torch.randn(4, 64, generator=torch.Generator().manual_seed(0))
    before = network.logits(features)
    network.grow(2, seed=1)
    assert network.logits(features).shape == (4, 5)
    assert torch.allclose(network.logits(features)[:, :3], before, atol=1e-6)


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.calls[operator.overloadpacket.__name__] += 1
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("recipe", "method"), [("fast", "amu"), ("paper", "icarl"), ("fast", "bic"), ("fast", "balanced")]
)
def test_no_step_reads_a_value_back_from_the_device(recipe, method):
    """On CUDA each of these operators makes the host wait."""
    settings = Settings(recipe=recipe, method=method, epochs=1, batch_size=8, image_size=16).with_recipe()
    parts = Parts(settings, {})
    network = Network(parts.backbone)
    network.grow(1, seed=0)
    new, old = ({name: Images.of(np.arange(16), noise(16))} for name in "ba")
    operators, after_step = Operators(), []
    trainer = Trainer(settings, 1, parts.objective, FLOAT32, lambda _: after_step.append(operators.calls.copy()), 50)
    with operators:
        trainer.train(network, new, Stream(old, Rounds(1)), {})
    during = after_step[-1] - after_step[0]
    assert during["convolution_backward"]
    assert not {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "equal", "lift_fresh"} & set(during)
