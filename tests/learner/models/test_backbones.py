import copy

import torch
import torchvision
from torch import nn

from amu.learner.models.backbones import resnet18_cifar
from amu.learner.models.extractor import FeatureExtractor
from amu.learner.models.hardware import Hardware


def test_resnet18_is_torchvisions_with_a_small_first_layer_and_without_its_last_relu():
    ours, theirs, images = resnet18_cifar().eval(), torchvision.models.resnet18().eval(), torch.randn(2, 3, 32, 32)
    theirs.conv1, theirs.maxpool, theirs.fc = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity(), nn.Identity()
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.state_dict().values(), strict=True)))
    folded = FeatureExtractor(copy.deepcopy(ours), Hardware.find("cpu").in_float32())
    torch.testing.assert_close(folded.embed(images), ours(images), atol=1e-4, rtol=0)
    ours[-1].second.activation = "relu"
    torch.testing.assert_close(ours(images), theirs(images), atol=1e-4, rtol=0)
