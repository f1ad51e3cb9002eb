"""The built-in parts of a method by name, known without loading torch."""

from typing import NamedTuple

ALL_IMAGES = 1_000_000


class Method(NamedTuple):
    """A line of `METHODS`, which is all that it takes to register a method.

    `objective` is its class, and `update` its default policy. `exemplars` overrides the settings. Two hints save time:
    with no old classes it trains just as the method `at_first` does, and without `parameters` the driver need not load
    torch for it.
    """

    objective: str
    update: str = "none"
    exemplars: int | None = None
    at_first: str | None = None
    parameters: bool = True


METHODS = {
    "amu": Method("methods.amu:Amu", update="recall", parameters=False),
    "balanced": Method("methods.balanced:Balanced", update="stream"),
    "icarl": Method("methods.icarl:Icarl", at_first="amu", parameters=False),
    "bic": Method("methods.bic:Bic", at_first="replay"),
    "wa": Method("methods.wa:WeightAligning"),
    "der++": Method("methods.der:DarkReplay"),
    "er-ace": Method("methods.er_ace:ErAce", at_first="replay", parameters=False),
    "replay": Method("methods.replay:Replay", parameters=False),
    "joint": Method("methods.replay:Replay", exemplars=ALL_IMAGES, at_first="replay", parameters=False),
    "finetune": Method("methods.replay:Replay", exemplars=0, at_first="replay", parameters=False),
}
# Each of our backbones, and the range that the data's own image size is kept within by default.
BACKBONES = {
    "convnet": (16, 64),
    "widenet": (16, 64),
    "resnet32": (32, 32),
    "resnet18_cifar": (32, 32),
}
BUILT_IN = {
    "method": {name: method.objective for name, method in METHODS.items()},
    "update": {
        "none": "updates:Update",
        "recall": "updates:RecallUpdate",
        "repair": "updates:RepairUpdate",
        "stream": "updates:StreamUpdate",
    },
    "strategy": {name: f"strategies:{name}" for name in ("random", "herding", "testing", "kmeans", "gng", "nearest")},
    "backbone": {name: f"models.backbones:{name}" for name in BACKBONES},
}
UPDATES_IN_TRAINING = ("repair", "stream")
CATEGORY_LEARNERS = ("clvq", "clvq-margin", "slp", "svm")
PRETRAINED_SIZE = 224


def is_plug_in(name: str) -> bool:
    return ".py:" in name
