"""Why a model answered as it did: the parts of the image that decided it, and the nearest taught images."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from ...evaluation.metrics import Floats
from ...evaluation.pictures import data_url, with_heat
from ...memory import Store
from ...memory.decoding import upright
from ...memory.near_copies import unit
from ...memory.records import Ids
from ...memory.sources import Item
from ..inference.heat_map import heat_map
from ..inference.predictor import Prediction, Predictor
from .features import FeatureCache
from .folder import Project, ProjectFolder
from .stored_images import StoredImages

NEIGHBOURS = 5


class Neighbour(NamedTuple):
    """A taught image. `similarity` is the cosine of the features. A packed project has no `name` or `image` for it."""

    id: int
    label: str
    similarity: float
    name: str | None
    image: Image.Image | None


@dataclass(frozen=True)
class Explanation:
    """`image` is the part that the model sees, and `heat` a grid over it: high where covering it weakens the answer.

    An image that can't be read has only its `prediction`, and a run's model has no `neighbours`.
    """

    prediction: Prediction
    image: Image.Image | None = None
    heat: Floats | None = None
    neighbours: tuple[Neighbour, ...] = ()

    def as_json(self, pictures: bool = False) -> dict[str, Any]:
        """With `pictures`, the images are in it as data URLs."""
        neighbours = []
        for each in self.neighbours:  # ids as text, as JavaScript would round them
            entry = {"id": str(each.id), "label": each.label, "similarity": each.similarity, "name": each.name}
            neighbours.append(entry | ({"picture": each.image and data_url(each.image)} if pictures else {}))
        found = asdict(self.prediction) | {
            "heat": None if self.heat is None else self.heat.tolist(),
            "neighbours": neighbours,
        }
        if pictures and self.image and self.heat is not None:
            found |= {"picture": data_url(self.image), "heat_picture": data_url(with_heat(self.image, self.heat))}
        return found


class Explainer:
    """`project` is None for a run's model."""

    def __init__(self, predictor: Predictor, folder: ProjectFolder, project: Project | None) -> None:
        self._predictor, self._folder, self._project = predictor, folder, project

    def explain(self, item: Item, besides: int | None = None) -> Explanation:
        """The taught image with the id `besides` is no neighbour."""
        predictor, preparation = self._predictor, self._predictor.model.description.preparation
        seen, view = predictor.look_at_one(item, 3), item.view(preparation, predictor.exact)
        image = item.opened(lambda opened: upright(opened, preparation.tones))
        if seen.features is None or isinstance(view, str) or isinstance(image, str):
            return Explanation(seen.prediction)
        if preparation.framing == "crop":
            image = ImageOps.fit(image, (min(image.size),) * 2)
        heat = heat_map(view.pixels, predictor.extractor, predictor.model.classifier)
        return Explanation(seen.prediction, image, heat, self._nearest(seen.features, besides) if self._project else ())

    def _nearest(self, features: Floats, besides: int | None) -> tuple[Neighbour, ...]:
        ids, labels, directions = self._taught
        if not len(ids):
            return ()
        cosines = directions @ unit(features[None])[0]
        rows = [row for row in np.argsort(-cosines)[: NEIGHBOURS + 1] if ids[row] != besides][:NEIGHBOURS]
        found = []
        with Store(self._folder.store) as store:
            stored = StoredImages(store)
            for row, is_held in zip(rows, stored.holds(ids[rows]), strict=True):
                image = int(ids[row])
                shown = (stored.name(image), stored.image(image)) if is_held else (None, None)
                found.append(Neighbour(image, labels[row], float(cosines[row]), *shown))
        return tuple(found)

    @cached_property
    def _taught(self) -> tuple[Ids, list[str], Floats]:
        """The ids, labels and unit features of the images that were learned from, as far as their features are kept."""
        assert self._project
        versions = self._project.manifest.versions
        dataset = self._folder.dataset(versions)
        kept = FeatureCache(self._folder.features / versions[-1].features, read_only=True)
        ids = np.setdiff1d(dataset.ids[~dataset.held_out], kept.lacking(dataset.ids))
        labels = [dataset.entries[image].label for image in ids.tolist()]
        return ids, labels, unit(kept.of(ids)) if len(ids) else np.empty(0)
