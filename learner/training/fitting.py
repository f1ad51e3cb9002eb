"""What takes the place of training on a frozen backbone: fitting the linear discriminant."""

import time
from collections.abc import Callable

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch.nn import functional

from ..models.discriminant import Moments
from ..models.hardware import Hardware
from ..models.inference_model import InferenceModel
from ..models.network import Network
from .exemplars import ByClass
from .loop import Training


def fit_classifier(
    network: Network, new: ByClass, earlier: Moments | None, hardware: Hardware, advance: Callable[[int], None]
) -> Training:
    """Give `network` the discriminant of the `earlier` classes and the new ones."""
    started, model, parts = time.perf_counter(), InferenceModel(network, hardware), []
    for images in new.values():
        parts.append(model.features(images.pixels).cpu())
        advance(len(images))
    features, labels = torch.cat(parts), np.repeat(range(len(new)), list(map(len, parts)))
    with threadpool_limits(1, "blas"):
        moments = Moments.of(features.numpy(), labels, len(new))
        moments = earlier.followed_by(moments) if earlier else moments
        network.set_classifier(*map(torch.from_numpy, moments.classifier()[:2]))
    loss = sum(
        functional.cross_entropy(network.logits(part), torch.full((len(part),), label), reduction="sum").item()
        for label, part in enumerate(parts, len(moments.counts) - len(new))
    )
    return Training(len(labels), time.perf_counter() - started, [loss / len(labels)], moments=moments)
