"""A folder of unlabelled images, in the order in which labelling them helps most."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...evaluation.metrics import Floats
from ...memory import InputError
from ...memory.files import file_stamp
from ...memory.sources import Item
from ...memory.sources.items import as_text
from ..inference.classifier import Classifier
from ..inference.predictor import Predictor
from ..inference.saved_model import SavedModel
from .inputs import items_of

MOST_IMAGES = 50_000
UNFAMILIAR_EVERY = 5


class Suggestion(NamedTuple):
    """`top` has the three likeliest labels and their confidences."""

    item: Item
    top: dict[str, float]
    unfamiliar: bool


class _Known(NamedTuple):
    """`key` says from which file, and by which backbone. An unreadable file has no `features`."""

    key: tuple[object, object]
    item: Item
    digest: int | None
    features: Floats | None


class Unlabelled:
    """It keeps the images' features, so ranking them again after a teach is quick. One thread may `look` while others
    ask for `suggestions`."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder")
        self.folder, self._known = folder, dict[str, _Known]()
        self._items()  # refuses too many

    def count_unseen(self, model: SavedModel) -> int:
        """How many images `look` has yet to see: new and changed files, or all of them for a new backbone."""
        return len(self._unseen(model))

    def look(self, predictor: Predictor) -> None:
        unseen, tones = self._unseen(predictor.model), predictor.model.description.preparation.tones
        for (item, key), seen in zip(unseen.items(), predictor.look_at(list(unseen), 1), strict=True):
            digest = seen.digest or getattr(item.read(tones), "digest", None)
            self._known[self.name(item)] = _Known(key, item, digest, seen.features)

    def suggestions(self, model: SavedModel, taught: Collection[int], count: int) -> list[Suggestion]:
        """The most useful first. `taught` has the ids of the project's images, which are left out."""
        distinct = {each.digest: each for each in self._known.copy().values() if each.digest not in taught}
        usable = [
            each for each in distinct.values() if each.features is not None and each.key[1] == _features_of(model)
        ]
        if not usable:
            return []
        features, found = np.array([each.features for each in usable]), []
        for row in most_useful(features, model.classifier, count):
            shares, unfamiliar = model.classifier.judge(features[row])
            found.append(Suggestion(usable[row].item, model.likeliest(shares, 3), unfamiliar))
        return found

    def name(self, item: Item) -> str:
        """Its path within the folder."""
        return item.origin.removeprefix(as_text(str(self.folder))).lstrip("/")

    def item(self, name: str) -> Item:
        """One that it has looked at."""
        if not (known := self._known.get(name)):
            raise InputError(f"{name} is not among the unlabelled images")
        return known.item

    def _unseen(self, model: SavedModel) -> dict[Item, tuple[object, object]]:
        """With the key of each. Files that are gone or changed are no longer known."""
        keys = {item: (file_stamp(Path(item.path)), _features_of(model)) for item in self._items()}
        for name, each in self._known.copy().items():
            if keys.get(each.item) != each.key:
                self._known.pop(name, None)
        return {item: key for item, key in keys.items() if self.name(item) not in self._known}

    def _items(self) -> list[Item]:
        if len(items := items_of(self.folder)) > MOST_IMAGES:
            raise InputError(
                f"{self.folder} has {len(items):,} images, and a review takes {MOST_IMAGES:,}: give a part"
            )
        return items


def most_useful(features: Floats, classifier: Classifier, count: int) -> list[int]:
    """The rows that lie most nearly between two classes. Unfamiliar ones, which may show a new class, are mixed in."""
    best_two = np.sort(features @ classifier.weights.T + classifier.offsets)[:, -2:]
    rows = np.argsort(best_two[:, -1] - best_two[:, 0], kind="stable")[:count].tolist()
    novelty = (features @ classifier.precision * features).sum(1) / 2 - best_two[:, -1]
    for number, row in enumerate(np.argsort(-novelty)[: count // UNFAMILIAR_EVERY].tolist(), 1):
        if novelty[row] > classifier.novelty_threshold:
            rows.insert(number * UNFAMILIAR_EVERY - 1, row)
    return list(dict.fromkeys(rows))[:count]


def _features_of(model: SavedModel) -> object:
    return model.description.backbone, model.description.preparation
