"""A project from Python."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...evaluation.standing import Standing
from ...memory import InputError
from ...memory.errors import name_some
from ...memory.files import write_atomically
from ...memory.sources import Item
from ..progress import Observer
from ..settings import Settings
from .classifier import Classifier
from .folder import Model, ProjectFolder, Version
from .lessons import Images, Teachable, as_source, items_of
from .predictor import Prediction, Predictor

if TYPE_CHECKING:
    from .backbone import Engine
    from .changes import Change

TEACH_SETTINGS = {"backbone", "image_size", "fine_tune", "epochs", "learning_rate", "exemplars", "threshold"}
TEACH_SETTINGS |= {"augment", "batch_size", "seed"}


class Recognizer:
    """Any number of threads may predict, also during a change by any process. Each call sees one whole model."""

    def __init__(
        self,
        project: Path | str,
        *,
        device: str = "auto",
        threads: int | None = None,
        float32: bool = False,
        observer: Observer | None = None,
    ) -> None:
        """Without `float32`, the backbone computes in bfloat16 where that is native."""
        place = Settings.checked({"device": device, "threads": threads})
        self._folder, self._observer = ProjectFolder(Path(project).absolute()), observer or Observer()
        self._read: tuple[object, Model] | None = None
        self._lock = threading.Lock()

        @cache
        def engine() -> "Engine":
            from .backbone import Engine

            return Engine(place.device, place.threads, float32)

        self._engine = engine

    def teach(self, images: Teachable, **settings: Any) -> Standing:
        """`images` is a source, a folder of one class, or images by label. `settings` are in `TEACH_SETTINGS`."""
        if unknown := settings.keys() - TEACH_SETTINGS:
            raise InputError(f"teach has no setting {name_some(sorted(unknown))}")
        chosen = Settings.checked(settings | {"recipe": "pretrained", "method": "balanced"})
        if not chosen.fine_tune and (chosen.epochs or chosen.learning_rate):
            raise InputError("--epochs and --learning-rate have an effect only with --fine-tune")
        source = as_source(images, self._folder.path)
        with self._change(create=True) as change:
            return change.teach(source, chosen)

    def rename(self, old: str, new: str) -> Standing:
        """If the project has a class `new`, the two are merged."""
        with self._change() as change:
            return change.rename(old, new)

    def undo(self) -> Standing:
        """Take back the last teach or rename."""
        with self._change() as change:
            return change.undo()

    def redo(self) -> Standing:
        """Take back the last undo, unless another change has followed it."""
        with self._change() as change:
            return change.redo()

    def forget(self, classes: Collection[str] = (), images: Images = ()) -> Standing:
        """For good. An image is given as it was taught, or by the name or the id that the report shows."""
        names = [item.content if isinstance(item.content, str) else str(_digest(item)) for item in items_of(images)]
        if not (classes or names):
            raise InputError("say what to forget, with --class NAME or --image FILE")
        with self._change() as change:
            return change.forget([classes] if isinstance(classes, str) else classes, names)

    def status(self) -> Standing:
        """How each class does on the hold-out."""
        return self._model().manifest.standing.model_copy(deep=True)

    def history(self) -> list[Version]:
        return [version.model_copy() for version in self._model().manifest.versions]

    def predict(self, images: Images, top: int = 3) -> list[Prediction]:
        """`images` is a path, a folder, a PIL image or an array, or several of them."""
        if top < 1:
            raise InputError("--top must be 1 or more")
        return self._predictor().predict(items_of(images), top)

    def evaluate(self, images: Teachable) -> Standing:
        """On labelled images, given as for `teach`. If they have a test split, on that."""
        predictor = self._predictor()
        return predictor.evaluate(as_source(images, Path("/")), self._folder.roster(self.history()))

    def export(self, file: Path | str) -> None:
        """As ONNX, with the normalisation and the labels."""
        classes, classifier, backbone = self._taught()
        if Path(file).is_dir() or not Path(file).parent.is_dir() or Path(file).suffix.lower() != ".onnx":
            raise InputError(f"can't export to {file}: name a file that ends in .onnx, in a folder that exists")
        from .backbone import load
        from .export import as_onnx

        write_atomically(Path(file), as_onnx(load(backbone), classifier, classes))

    def _predictor(self) -> Predictor:
        while True:
            classes, classifier, backbone = self._taught()
            engine = self._engine()
            try:
                return Predictor(classes, classifier, engine.extractor(backbone), engine.threads, self._observer)
            except InputError:
                if self._taught()[2] == backbone:  # otherwise an undo has just deleted it
                    raise

    def _taught(self) -> tuple[list[str], Classifier, Path]:
        model = self._model()
        if not model.classifier:
            raise InputError(f"{self._folder.path} knows no class: teach it some with 'amu teach'")
        backbone = self._folder.file("backbones", model.manifest.versions[-1].backbone)
        return list(model.manifest.standing.classes), model.classifier, backbone

    def _model(self) -> Model:
        with self._lock:
            stamp = self._folder.stamp()
            if not self._read or self._read[0] != stamp:
                self._read = stamp, self._folder.read()
            return self._read[1]

    @contextmanager
    def _change(self, create: bool = False) -> Iterator["Change"]:
        from .changes import Change

        with self._folder.locked(self._observer.notice, create) as model:
            yield Change(self._folder, model, self._engine, self._observer)


def _digest(item: Item) -> int:
    return -1 if isinstance(record := item.read(), str) else record.digest
