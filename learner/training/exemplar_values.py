"""The values that a method keeps with each exemplar, such as the logits that it once had."""

from dataclasses import replace

import numpy as np
import torch

from ...memory import InputError
from ..models.inference_model import InferenceModel
from ..models.inputs import as_input
from ..objective import Objective
from .exemplars import ByClass, join_values

IMAGES_AT_ONCE = 128


def with_values(exemplars: ByClass, objective: Objective, model: InferenceModel) -> ByClass:
    """`exemplars` has every class so far, in the order taught. Images that have values keep them."""
    if type(objective).exemplar_values is Objective.exemplar_values:
        return exemplars
    filled, hardware = {}, model.hardware
    for label, (name, images) in enumerate(exemplars.items()):
        lacking, parts = np.flatnonzero(np.isnan(images.values).all(1)), [images.values]
        for start in range(0, len(lacking), IMAGES_AT_ONCE):
            part = images.pixels[lacking[start : start + IMAGES_AT_ONCE]]
            pixels = hardware.upload(torch.from_numpy(np.asarray(part)))
            labels = torch.full((len(pixels),), label, device=hardware.device)
            values = objective.exemplar_values(model, as_input(pixels, hardware.dtype), labels)
            if values is None or values.ndim != 2 or len(values) != len(pixels):
                raise InputError("exemplar_values must return a tensor of shape (images, width)")
            parts.append(values.detach().float().cpu().numpy())
        known, computed = np.split(join_values(parts), [len(images)])
        known[lacking] = computed
        filled[name] = replace(images, values=known)
    return filled
