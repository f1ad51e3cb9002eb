"""Winograd's convolution, against torch's direct one in float64."""

import copy

import pytest
import torch
from torch.nn import functional

from amu.learner.models.backbones import convnet
from amu.learner.models.cpu import winograd
from amu.learner.models.hardware import Hardware
from amu.learner.models.inference_model import InferenceModel
from amu.learner.models.network import Network


def direct(maps, kernel, pool):
    result = functional.conv2d(maps.double(), kernel.double(), padding=1)
    return functional.max_pool2d(result, 2) if pool else result


def has_clear_maximum(maps, kernel):
    """In the other windows, rounding decides where the gradient goes."""
    windows = direct(maps, kernel, pool=False).unfold(2, 2, 2).unfold(3, 2, 2).flatten(4)
    first, second = windows.topk(2).values.unbind(4)
    return first - second > 0.01


def assert_near(found, expected, share):
    for one, other in zip(found, expected, strict=True):
        assert (one - other).norm() < share * other.norm()


@pytest.mark.parametrize("pool", [False, True])
def test_values_and_two_orders_of_gradients_at_every_side(pool):
    torch.manual_seed(0)
    for side in winograd.SIDES:
        inputs = torch.randn(2, 3, side, side, requires_grad=True), torch.randn(4, 3, 3, 3, requires_grad=True)
        results, counted = [], has_clear_maximum(*inputs) if pool else 1
        for convolve in winograd.convolve, direct:
            result = convolve(*inputs, pool) * counted
            first = torch.autograd.grad(result.square().sum(), inputs, retain_graph=True)
            again = torch.autograd.grad(result.square().sum(), inputs, create_graph=True)
            results.append([result, *first, *torch.autograd.grad(sum(each.square().sum() for each in again), inputs)])
        assert_near(*results, 1e-3)


def test_a_whole_network_trains_and_infers_as_with_direct_convolutions(monkeypatch):
    torch.manual_seed(0)
    images, start = torch.randn(32, 32, 32, 3).permute(0, 3, 1, 2), Network(convnet)
    start.grow(5, seed=0)
    start.backbone[1].reduce.conv.requires_grad_(False)

    def computed():
        network = copy.deepcopy(start)
        (logits := network(images)).square().sum().backward()
        gradients = torch.cat([each.grad.flatten() for each in network.parameters() if each.requires_grad])
        frozen = InferenceModel(network, Hardware(torch.device("cpu"), torch.float32))
        return logits, gradients, network.backbone[3].reduce.norm.running_var, frozen(images), frozen(images)

    assert winograd.pays(images)
    found = computed()
    monkeypatch.setattr(winograd, "pays", lambda _: False)
    assert_near(found, computed(), 0.02)  # a near tie in pooling can send a gradient another way
