"""The features of a project's images: those that are kept, and the rest computed."""

from collections.abc import Callable, Iterator
from pathlib import Path

from ...evaluation.metrics import Floats
from ...memory.decoding import Pixels
from ...memory.records import Ids
from ..inference.predictor import Extractor, portions
from ..models.engine import Engine
from ..models.onnx_files import graphs_of
from ..prefetch import prefetched
from ..progress import Observer
from .features import FeatureCache
from .folder import ProjectFolder, Version
from .stored_images import StoredImages

Extractors = Callable[[Path, bool], Extractor]  # as `Engine.extractor`


class Extraction:
    """`engine` is called only if features must be computed, and `extractors` can stand in for it. `notes` say what was
    computed where."""

    def __init__(
        self,
        folder: ProjectFolder,
        engine: Callable[[], Engine],
        observer: Observer,
        extractors: Extractors | None = None,
    ) -> None:
        self.folder, self.engine, self.observer, self._extractors = folder, engine, observer, extractors
        self.notes: list[str] = []

    def features(self, version: Version, ids: Ids, stored: StoredImages) -> Floats:
        """A row for each id. The caller holds the folder's lock."""
        kept = FeatureCache(self.folder.features / version.features)
        if len(lacking := kept.lacking(ids)):
            engine = self.engine()
            extractor = (self._extractors or engine.extractor)(self.folder.backbone(version), version.int8)

            def decoded(part: Ids) -> Pixels:
                return stored.pixels(part, version.image_size, version.framing, engine.threads)

            def computed() -> Iterator[tuple[Ids, Floats]]:
                for part, pixels in prefetched(decoded, [lacking[rows] for rows in portions(extractor, len(lacking))]):
                    yield part, extractor(pixels)
                    self.observer.advance(len(part))

            self.observer.begin(f"Looking at {len(lacking):,} images on {extractor.place}", len(lacking))
            kept.add(computed())
            if (note := f"Computed the features of {len(lacking):,} images on {extractor.place}.") not in self.notes:
                self.notes.append(note)
            graphs_of(self.folder.backbone(version))  # a model from a GPU may be copied to a machine without one
        return kept.of(ids)
