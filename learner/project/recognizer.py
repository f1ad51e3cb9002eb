"""A project from Python."""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ...evaluation.class_metrics import Standing
from ...memory import InputError
from ...memory.decoding import USUAL_TONES, Tones
from ...memory.errors import name_some
from ...memory.files import write_atomically
from ...memory.sources import Item
from ..inference.predictor import Prediction, Predictor
from ..progress import Observer
from ..settings import Settings
from .folder import Model, ProjectFolder, Version
from .inputs import Images, Teachable, as_source, items_of, require_clear_classes

if TYPE_CHECKING:
    from ..models.engine import Engine
    from .changes import Change

Result = TypeVar("Result")
TEACH_SETTINGS = {"backbone", "image_size", "fine_tune", "epochs", "learning_rate", "exemplars", "threshold"}
TEACH_SETTINGS |= {"augment", "batch_size", "seed", "framing"}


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
            from ..models.engine import Engine

            return Engine(place.device, place.threads, float32)

        self._engine = engine

    def teach(self, images: Teachable, *, exclude: Sequence[str] = (), **settings: Any) -> Standing:
        """`images` is a source, a folder of one class, or images by label. Returns how each class now does.

        `exclude` has patterns of files and folders to leave out. `settings` are those in `TEACH_SETTINGS`.
        """
        if unknown := settings.keys() - TEACH_SETTINGS:
            raise InputError(f"teach has no setting {name_some(sorted(unknown))}")
        chosen = Settings.checked(settings | {"recipe": "pretrained", "method": "balanced"})
        if not chosen.fine_tune and (chosen.epochs or chosen.learning_rate):
            raise InputError("--epochs and --learning-rate have an effect only with --fine-tune")
        source = as_source(images, self._folder.path, exclude)
        require_clear_classes(source, self._model().manifest.standing.classes if self._folder.model.exists() else ())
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
        manifest = self._model().manifest
        tones = next((version.tones for version in manifest.undone + manifest.versions[::-1]), USUAL_TONES)
        names = [_name_or_id(item, tones) for item in items_of(images)]
        if not (classes or names):
            raise InputError("say what to forget, with --class NAME or --image FILE")
        with self._change() as change:
            return change.forget([classes] if isinstance(classes, str) else classes, names)

    def status(self) -> Standing:
        """The estimated accuracy on new images, and how each class does."""
        return self._model().manifest.standing.model_copy(deep=True)

    def history(self) -> list[Version]:
        return [version.model_copy() for version in self._model().manifest.versions]

    def predict(self, images: Images, top: int = 3) -> list[Prediction]:
        """`images` is a path, a folder, a PIL image or an array, or several of them."""
        if top < 1:
            raise InputError("--top must be 1 or more")
        return self._with_model(self._predictor).predict(items_of(images), top)

    def evaluate(self, images: Teachable, *, exclude: Sequence[str] = ()) -> Standing:
        """On labelled images, given as for `teach`. If they have a test split, on that."""
        predictor, roster = self._with_model(lambda m: (self._predictor(m), self._folder.roster(m.manifest.versions)))
        return predictor.evaluate(as_source(images, exclude=exclude), roster)

    def export(self, file: Path | str) -> None:
        """As ONNX, with the resizing, the normalisation and the labels."""
        if Path(file).is_dir() or not Path(file).parent.is_dir() or Path(file).suffix.lower() != ".onnx":
            raise InputError(f"can't export to {file}: name a file that ends in .onnx, in a folder that exists")

        def exported(model: Model) -> bytes:
            from ..inference.export import as_onnx
            from ..models.engine import load

            assert model.classifier
            version, classes = model.manifest.versions[-1], list(model.manifest.standing.classes)
            backbone = load(self._folder.file("backbones", version.backbone))
            return as_onnx(backbone, version.preparation, model.classifier, classes)

        write_atomically(Path(file), self._with_model(exported))

    def _predictor(self, model: Model) -> Predictor:
        assert model.classifier
        version, classes, engine = model.manifest.versions[-1], list(model.manifest.standing.classes), self._engine()
        extractor = engine.extractor(self._folder.file("backbones", version.backbone))
        return Predictor(classes, model.classifier, version.preparation, extractor, engine, self._observer)

    def _with_model(self, use: Callable[[Model], Result]) -> Result:
        """A change may delete the files that a model names while `use` reads them. It then gets the next model."""
        while True:
            if not (model := self._model()).classifier:
                raise InputError(f"{self._folder.path} knows no class: teach it some with 'amu teach'")
            try:
                return use(model)
            except (InputError, FileNotFoundError):
                if self._model() is model:
                    raise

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


def _name_or_id(item: Item, tones: Tones) -> str:
    if isinstance(item.content, str):
        return item.content
    return "an unreadable image" if isinstance(record := item.read(tones), str) else str(record.digest)
