"""A learner with its features, kept in one file, that is taught a few views at a time."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...evaluation.categories import by_object
from ...memory import InputError
from ...memory.decoding import UNRECORDED_TONES, Tones
from ...memory.errors import name_some
from ...memory.records import digest_of
from ..inference.backbone_file import weights_digest
from .clvq import CategoryLVQ, MarginLVQ
from .estimator import Views
from .features import DEFAULT_BACKBONE, ImageFeatures
from .labels import Labelled, read_labels
from .own_features import TableFeatures

IMAGE_KINDS = ("deep", "parts")
Answer = dict[str, float | None]


def open_features(features: str, backbone: str | None) -> ImageFeatures | TableFeatures:
    if features.lower() not in IMAGE_KINDS:
        if not Path(features).is_file():
            raise InputError(f"--features is deep, parts or a CSV table, and there is no file {features}")
        return TableFeatures(Path(features))
    located = str(Path(backbone).resolve()) if backbone and Path(backbone).is_dir() else backbone
    return ImageFeatures(features.lower(), located or DEFAULT_BACKBONE)


def read_pair(train: Path, test: Path) -> tuple[Labelled, Labelled]:
    """The test table has the training table's convention for 0, and its columns in the same order."""
    training = read_labels(train)
    testing = read_labels(test, training.zero_is_unknown)
    if odd := set(training.categories) ^ set(testing.categories):
        raise InputError(f"{train} and {test} must have the same categories, and only one has {name_some(sorted(odd))}")
    if both := sorted(
        {Path(file).resolve() for file in training.files} & {Path(file).resolve() for file in testing.files}
    ):
        raise InputError(f"these images are in both tables: {name_some(map(str, both), 3)}")
    if not (training.labels > 0).any():
        raise InputError(f"{train} has no yes for any category")
    labels = testing.labels[:, [testing.categories.index(name) for name in training.categories]]
    if not ((labels > 0).any(0) & (labels < 0).any(0)).any():
        raise InputError(f"no category in {test} has both a yes and a no, so none can be scored. {testing.note}")
    return training, replace(testing, categories=training.categories, labels=labels)


class CategoryModel:
    """`features` and `backbone` are chosen when it is first taught. A table of features is given each time."""

    def __init__(self, path: Path, features: str | None = None, backbone: str | None = None) -> None:
        self.path, self.is_new = path, not path.exists()
        learner = MarginLVQ(interactive=True) if self.is_new else CategoryLVQ.load(path)
        saved = getattr(learner, "extras", {})
        if not isinstance(learner, CategoryLVQ) or not (self.is_new or "features" in saved):
            raise InputError(f"{path} was not made by 'amu categories teach'")
        if saved.get("features") == "table" and not features:
            raise InputError(f"{path} was taught from a table of features: give one with --features")
        self.learner, self.zero_is_unknown = learner, saved.get("zero_is_unknown")
        self.features = open_features(features or saved.get("features", "deep"), backbone or saved.get("backbone"))
        choices = self._choices()
        if saved.get("weights"):  # a folder may move, as long as its weights stay the same
            if choices["features"] == "deep" and not choices["weights"]:
                raise InputError(f"{path} needs the backbone that was in {saved['backbone']}: give it with --backbone")
            choices.pop("backbone", None)
        if changed := [key for key, value in choices.items() if saved.get(key, value) != value]:
            raise InputError(f"{path} was taught with other {changed[0]}: give the same, or start another model")
        if not isinstance(self.features, TableFeatures):
            self.features.arrays = {name: value for name, value in saved.items() if isinstance(value, np.ndarray)}
            if not self.is_new:  # a model that doesn't say was taught from crops
                self.features.preparation = self.features.preparation._replace(
                    framing=saved.get("framing", "crop"), tones=Tones(*saved.get("tones", UNRECORDED_TONES))
                )

    def views(self, files: Sequence[str]) -> Views:
        return self.features.fit_transform(files) if self.is_new else self.features.transform(files)

    def look_at(self, files: Sequence[str]) -> tuple[dict[str, Answer], dict[str, str]]:
        """The answer for each file, and what is wrong with those that can't be read."""
        unreadable: dict[str, str] = {}
        views = self.features.transform(files, unreadable.__setitem__)
        read = [file for file in files if file not in unreadable]
        return dict(zip(read, self.answers(views) if read else [], strict=True)), unreadable

    def teach(self, labelled: Labelled, views: Views) -> None:
        """Learns the objects in turn, and saves. The caller holds the model's lock."""
        # A network's last digits depend on the machine, so a view is known again by its file.
        contents = (
            map(np.ndarray.tobytes, views)
            if self.features.kind == "table"
            else map(Path.read_bytes, map(Path, labelled.files))
        )
        keys = np.array([*map(digest_of, contents)])
        for own in by_object(labelled.objects).values():
            self.learner.partial_fit(views[own], labelled.labels[own], labelled.categories, keys[own])
        if labelled.zero_is_unknown is not None:
            self.zero_is_unknown = labelled.zero_is_unknown
        extras = self._choices() | {"zero_is_unknown": self.zero_is_unknown}
        if not isinstance(self.features, TableFeatures):
            _, framing, tones = self.features.preparation
            extras |= self.features.arrays | {"framing": framing, "tones": list(tones)}
        self.learner.save(self.path, extras)
        self.is_new = False

    def answers(self, views: Views) -> list[Answer]:
        """Each category's confidence, from -1 for no to 1 for yes. None if it has been shown only one of the two."""
        names, scores = self.learner.categories_, self.learner.decision_function(views).clip(-1, 1).tolist()
        decided = [*map(self.learner.can_judge, range(len(names)))]
        return [
            {n: score if known else None for n, score, known in zip(names, row, decided, strict=True)} for row in scores
        ]

    def _choices(self) -> dict[str, Any]:
        if isinstance(self.features, TableFeatures):
            return {"features": "table", "columns": self.features.names}
        kind, backbone = self.features.kind, self.features.backbone
        return {"features": kind, "backbone": backbone, "weights": weights_digest(backbone) if kind == "deep" else ""}
