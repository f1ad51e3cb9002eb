"""A project from Python. To predict, evaluate and export, a run's folder will do as well."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ...evaluation.class_metrics import Metrics
from ...memory import InputError
from ...memory.decoding import USUAL_TONES, Tones
from ...memory.errors import name_some
from ...memory.files import file_stamp, write_atomically
from ...memory.sources import Item
from ..inference.predictor import Prediction, Predictor
from ..inference.saved_model import LEARNED_IDS, MODEL_FILE, ModelFile, SavedModel, read_model_file
from ..models.engine import Engine
from ..models.onnx_files import float32_graph
from ..progress import Observer
from ..runs.folder import RunFolder
from ..runs.saving import model_folder
from ..settings import Settings
from .extraction import Extraction, Extractors
from .folder import Manifest, Project, ProjectFolder, Version
from .inputs import Images, Teachable, as_source, items_of, require_clear_classes
from .operating_point import OperatingPoint
from .sorting import as_sorted

if TYPE_CHECKING:
    from .changes import Change
    from .explaining import Explanation

Result = TypeVar("Result")
TEACH_SETTINGS = {"backbone", "image_size", "fine_tune", "epochs", "learning_rate", "exemplars", "threshold"}
TEACH_SETTINGS |= {"augment", "batch_size", "seed", "framing"}
MOST_EXPLAINED = 500
UNCALIBRATED = (
    "The run in {} is from release 0.1, so its confidences are not calibrated and no image is flagged as unfamiliar. "
    "To change that, delete its results.json and repeat its command."
)


class NoClasses(InputError):
    """The project is sound, but has nothing to answer with."""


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
        extractors: Extractors | None = None,
    ) -> None:
        """Without `float32`, a transformer computes in int8 on a CPU, and any backbone in 16 bits on a GPU.

        `extractors` compute a teach's features elsewhere: `amu teach --address` gives a cluster's.
        """
        self._extractors = extractors
        place = Settings.checked({"device": device, "threads": threads})
        self._folder, self._observer = ProjectFolder(Path(project).absolute()), observer or Observer()
        self._read: tuple[object, ModelFile] | None = None
        self._lock = threading.Lock()
        self._engine = cache(partial(Engine, place.device, place.threads, float32, self._observer.notice))

    def teach(self, images: Teachable, *, exclude: Sequence[str] = (), **settings: Any) -> Metrics:
        """`images` is a source, a folder of one class, or images by label. Returns how each class now does.

        `exclude` has patterns of files and folders to leave out. `settings` are those in `TEACH_SETTINGS`.
        """
        if unknown := settings.keys() - TEACH_SETTINGS:
            raise InputError(f"teach has no setting {name_some(sorted(unknown))}")
        chosen = Settings.checked(settings | {"recipe": "pretrained", "method": "balanced"})
        if not chosen.fine_tune and (chosen.epochs or chosen.learning_rate):
            raise InputError("--epochs and --learning-rate have an effect only with --fine-tune")
        source = as_source(images, self._folder.path, exclude)
        known = self._manifest().metrics.classes if self._folder.model.exists() else ()
        require_clear_classes(source := as_sorted(source, known), known)
        with self._change(create=True) as change:
            return change.teach(source, chosen)

    def relabel(self, labels: Mapping[Path | str, str], new: Mapping[str, Images] | None = None) -> Metrics:
        """Correct or confirm the labels of taught images, each given as for `forget`. They are not questioned again.

        `new` has more images by label, to teach as confirmed in the same change.
        """
        if not (labels or new):
            raise InputError("say which images to relabel, with --image")
        names = {str(image): label for image, label in labels.items()}
        source = as_source(new) if new else None
        with self._change() as change:
            return change.review(names, source)

    def set_operating_point(
        self, *, good: str | None = None, miss: float | None = None, precision: float | None = None
    ) -> Metrics:
        """Answer "unsure" where needed, so that at most the share `miss` of other images pass as the class `good`, or
        so that the share `precision` of answers are right. With no arguments, answer always.

        The returned metrics' `answers` say how many images that leaves unsure.
        """
        point = None if (good, miss, precision) == (None,) * 3 else OperatingPoint.checked(good, miss, precision)
        with self._change() as change:
            return change.set_operating_point(point)

    def pack(self, out: Path | str) -> None:
        """Copy the project to the new folder `out`, without its images and its history."""
        with self._change() as change:
            change.pack(Path(out))

    def rename(self, old: str, new: str) -> Metrics:
        """If the project has a class `new`, the two are merged."""
        with self._change() as change:
            return change.rename(old, new)

    def undo(self) -> Metrics:
        """Take back the last change, unless that was a forget."""
        with self._change() as change:
            return change.undo()

    def redo(self) -> Metrics:
        """Take back the last undo, unless another change has followed it."""
        with self._change() as change:
            return change.redo()

    def forget(self, classes: Collection[str] = (), images: Images = ()) -> Metrics:
        """For good. An image is given as it was taught, or by the name or the id that the report shows."""
        manifest = self._manifest()
        tones = next((version.tones for version in manifest.undone + manifest.versions[::-1]), USUAL_TONES)
        names = [_name_or_id(item, tones) for item in items_of(images)]
        if not (classes or names):
            raise InputError("say what to forget, with --class NAME or --image FILE")
        with self._change() as change:
            return change.forget([classes] if isinstance(classes, str) else classes, names)

    def status(self) -> Metrics:
        """The estimated accuracy on new images, and how each class does."""
        return self._manifest().metrics

    def history(self) -> list[Version]:
        """The versions that `undo` can go back through. The last is the current one."""
        return self._manifest().versions

    def classes(self) -> list[str]:
        """The labels that it can give."""
        return list(self.saved_model().description.classes)

    def predict(self, images: Images, top: int = 3) -> list[Prediction]:
        """`images` is a path, a folder, a PIL image or an array, or several of them. Returns a prediction for each."""
        if top < 1:
            raise InputError("--top must be 1 or more")
        return [seen.prediction for seen in self.predictor().look_at(items_of(images), top)]

    def explain(self, images: Images, besides: int | None = None) -> list["Explanation"]:
        """For each image, its prediction, a heat map of what decided it, and the nearest taught images.

        The taught image with the id `besides` is left out of those. An image costs as much as 65 predictions.
        """
        from .explaining import Explainer

        if len(items := items_of(images)) > MOST_EXPLAINED:
            raise InputError(f"there are {len(items):,} images to explain: give at most {MOST_EXPLAINED}")

        def explained(model: SavedModel, file: ModelFile) -> list["Explanation"]:
            project = None if model.description.checkpoint else Project.from_file(self._folder.path, file)
            explainer, found = Explainer(self._predictor(model), self._folder, project), []
            self._observer.begin(f"Explaining {len(items):,} images", len(items))
            for item in items:
                found.append(explainer.explain(item, besides))
                self._observer.advance(1)
            return found

        return self._with_model(explained)

    def saved_model(self) -> SavedModel:
        """The present model's description and classifier. Its backbone is not loaded."""
        return self._with_model(lambda model, _: model)

    def predictor(self) -> Predictor:
        """The present model, loaded. Later changes to the project don't reach it."""
        return self._with_model(lambda model, _: self._predictor(model))

    def evaluate(self, images: Teachable, *, exclude: Sequence[str] = ()) -> Metrics:
        """On labelled images, given as for `teach`. If they have a test split, on that."""
        from .scoring import evaluate

        predictor, learned = self._with_model(lambda model, file: (self._predictor(model), self._learned(file)))
        return evaluate(predictor, as_source(images, exclude=exclude), learned)

    def export(self, file: Path | str) -> None:
        """As ONNX, with the resizing, the normalisation and the labels."""
        if Path(file).is_dir() or not Path(file).parent.is_dir() or Path(file).suffix.lower() != ".onnx":
            raise InputError(f"can't export to {file}: name a file that ends in .onnx, in a folder that exists")
        from ..inference.export import as_onnx

        write_atomically(Path(file), self._with_model(lambda model, _: as_onnx(model, float32_graph(model.backbone))))

    def _predictor(self, model: SavedModel) -> Predictor:
        engine = self._engine()
        extractor = engine.extractor(model.backbone, model.description.int8)
        return Predictor(model, extractor, engine.threads, engine.exact, self._observer)

    def _learned(self, file: ModelFile) -> set[int]:
        if LEARNED_IDS in file.arrays:
            return set(file.arrays[LEARNED_IDS].tolist())
        dataset = self._folder.dataset(Project.from_file(self._folder.path, file).manifest.versions)
        return {image for image, entry in dataset.entries.items() if not entry.held_out}

    def _with_model(self, use: Callable[[SavedModel, ModelFile], Result]) -> Result:
        """A change may delete the files that a model names while `use` reads them. It then gets the next model."""
        while True:
            if not (file := self._file()).model:
                raise NoClasses(f"{self._folder.path} knows no class: teach it some with 'amu teach'")
            try:
                return use(file.model, file)
            except (InputError, FileNotFoundError):
                if self._file() is file:
                    raise

    def _manifest(self) -> Manifest:
        return Project.from_file(self._folder.path, self._file()).manifest

    def _file(self) -> ModelFile:
        """It is read again only after a project's change or a run's next task."""
        path = self._folder.path
        with self._lock:
            stamp = [file_stamp(file) for file in (path / MODEL_FILE, RunFolder(path).results)]
            if not self._read or self._read[0] != stamp:
                if not ((folder := model_folder(path)) / MODEL_FILE).is_file():
                    raise InputError(f"{path} is not a project or a run: make one with 'amu teach' or 'amu run'")
                self._read = stamp, read_model_file(folder)
                if (model := self._read[1].model) and not model.description.calibrated:
                    self._observer.notice(UNCALIBRATED.format(path))
            return self._read[1]

    @contextmanager
    def _change(self, create: bool = False) -> Iterator["Change"]:
        from .changes import Change

        with self._folder.locked(self._observer.notice, create) as project:
            yield Change(project, Extraction(self._folder, self._engine, self._observer, self._extractors))


def _name_or_id(item: Item, tones: Tones) -> str:
    if isinstance(item.content, str):
        return item.content
    return "an unreadable image" if isinstance(record := item.read(tones), str) else str(record.digest)
