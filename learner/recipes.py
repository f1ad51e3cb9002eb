"""Recipes: a backbone, an optimiser and a schedule that go together."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Recipe:
    """Unless --epochs is given, they are raised until an average task has `least_steps` steps."""

    settings: dict[str, Any]
    least_steps: int = 0


FAST: dict[str, Any] = {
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
}
# A recipe's rate and decay suit its own optimiser. SGD takes these in their place.
SGD = {
    "from scratch": {"learning_rate": 0.1, "weight_decay": 0.0005},
    "pretrained": {"learning_rate": 0.0001, "weight_decay": 0.0005},
}
RECIPES = {
    "fast": Recipe(FAST, least_steps=100),
    "best": Recipe(
        FAST | {"backbone": "widenet", "epochs": 12, "first_epochs": 18, "weight_decay": 0.02, "shift": 0.1},
        least_steps=300,
    ),
    "pretrained": Recipe(
        FAST
        | {
            "backbone": "vit_small_patch14_dinov2.lvd142m",
            "optimizer": "adam",
            "epochs": 2,
            "first_epochs": 2,
            "batch_size": 16,
            "learning_rate": 0.00001,
            "flip_average": False,
        }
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
