"""The built-in parts of a method by name, known without loading torch."""

from typing import NamedTuple

ALL_IMAGES = 1_000_000


class Method(NamedTuple):
    """With no old classes, it trains just as the method `at_first` does. `exemplars` overrides the settings."""

    objective: str
    update: str
    at_first: str
    exemplars: int | None = None


METHODS = {
    "amu": Method("methods.amu:Amu", "recall", "amu"),
    "balanced": Method("methods.balanced:Balanced", "stream", "balanced"),
    "icarl": Method("methods.icarl:Icarl", "none", "amu"),
    "bic": Method("methods.bic:Bic", "none", "replay"),
    "replay": Method("methods.replay:Replay", "none", "replay"),
    "joint": Method("methods.replay:Replay", "none", "replay", ALL_IMAGES),
    "finetune": Method("methods.replay:Replay", "none", "replay", 0),
}
BUILT_IN = {
    "method": {name: method.objective for name, method in METHODS.items()},
    "update": {"none": "updates:Update", "recall": "updates:RecallUpdate", "stream": "updates:StreamUpdate"},
    "strategy": {name: f"strategies:{name}" for name in ("random", "herding", "testing", "kmeans", "gng", "nearest")},
    "backbone": {name: f"models.backbones:{name}" for name in ("convnet", "widenet", "resnet32")},
}
CATEGORY_LEARNERS = ("clvq", "clvq-margin", "slp", "svm")
WITH_PARAMETERS = {"bic", "balanced", "stream"}
IMAGE_SIZES = {"convnet": (16, 64), "widenet": (16, 64), "resnet32": (32, 32)}
PRETRAINED_SIZE = 224
