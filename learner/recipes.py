"""Recipes: a backbone, an optimiser and a schedule that go together."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Recipe:
    """Unless --epochs is given, they are raised until an average task has `least_steps` steps."""

    settings: dict[str, Any]
    least_steps: int = 0


RECIPES = {
    "fast": Recipe(
        {
            "backbone": "convnet",
            "optimizer": "muon",
            "epochs": 4,
            "first_epochs": 8,
            "batch_size": 128,
            "learning_rate": 0.01,
            "weight_decay": 0.05,
            "warmup": 0.15,
            "hold": 0.0,
            "shift": 0.0625,
            "flip_average": True,
        },
        least_steps=100,
    ),
    "paper": Recipe(
        {
            "backbone": "resnet32",
            "optimizer": "adam",
            "epochs": 70,
            "first_epochs": 70,
            "batch_size": 128,
            "learning_rate": 0.001,
            "weight_decay": 2.0,
            "warmup": 0.0,
            "hold": 0.7,
            "shift": 0.125,
            "flip_average": False,
        }
    ),
}
