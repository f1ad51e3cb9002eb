"""The model that a service answers with. It follows its folder, and stays as it is while that can't be loaded."""

import hashlib
import multiprocessing
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from pathlib import Path

from ...memory.files import damaged, file_stamp
from ..inference.backbone_file import REMEDY, describe
from ..inference.onnx_extractor import OnnxExtractor
from ..inference.predictor import Predictor
from ..inference.saved_model import BACKBONES, FLOAT32_SUFFIX, MODEL_FILE, SavedModel
from ..models.onnx_files import graphs_of
from ..project.recognizer import NoClasses, Recognizer
from ..runs.folder import RunFolder

PATIENCE_SECONDS = 2.0  # how long requests wait for a new model, before the last one answers them


class LiveModel:
    """`open_model` makes a `Recognizer` for `path`. `problem` says why the folder's newest model is not in use."""

    def __init__(self, path: Path, open_model: Callable[[], Recognizer], tell: Callable[[str], None]) -> None:
        self._open, self._tell = open_model, tell
        run = RunFolder(path)
        self._files = [path / MODEL_FILE, run.results, run.model_folder / MODEL_FILE]
        self._backbone_folders = [path / BACKBONES, run.model_folder / BACKBONES]
        self._lock, self._loader = threading.Lock(), ThreadPoolExecutor(1)
        self._loading: Future[None] | None = None
        self._deadline, self._backbone = 0.0, object()
        self.problem: str | None = None
        self._is_empty = False
        self.recognizer = open_model()
        self._tried = self._stamp()
        self._load()

    def current(self) -> Predictor:
        """Raises NoClasses while all of the project's classes are forgotten or undone."""
        with self._lock:
            if (not self._loading or self._loading.done()) and (stamp := self._stamp()) != self._tried:
                self._tried, self._deadline = stamp, time.monotonic() + PATIENCE_SECONDS
                self._loading = self._loader.submit(self._try_to_load)
        if self._loading:
            wait([self._loading], max(0, self._deadline - time.monotonic()))
        if self._is_empty:
            raise NoClasses("the project knows no class")
        return self._predictor

    def _stamp(self) -> object:
        backbones = sorted(file for folder in self._backbone_folders for file in folder.glob("[!.]*"))
        return [file_stamp(file) for file in self._files + backbones]

    def _try_to_load(self) -> None:
        before = self._predictor.model.version
        try:
            self._load()
        except NoClasses:
            self._is_empty, self.problem = True, None
            return
        except Exception as error:  # whatever state the folder is in, the service goes on
            if self.problem != str(error):
                self._tell(f"Still serving model {before}, as the new one can't be loaded: {error}")
            self.problem = str(error)
            return
        self._is_empty, self.problem = False, None
        if self._predictor.model.version != before:
            self._tell(f"Now serving model {self._predictor.model.version}.")

    def _load(self) -> None:
        recognizer, model = self.recognizer, self.recognizer.saved_model()
        if _backbone_stamp(model) != self._backbone:
            _require_whole(model.backbone)
            _convert(model.backbone)
            recognizer = self._open()  # the last one may hold a backbone that was loaded from other files
        stamp, predictor = _backbone_stamp(model), recognizer.predictor()
        if isinstance(predictor.extractor, OnnxExtractor):
            predictor.extractor.hasten_lone_images()
        self._predictor, self.recognizer, self._backbone = predictor, recognizer, stamp


def _backbone_stamp(model: SavedModel) -> object:
    return model.backbone, [file_stamp(file) for file in model.backbone_files()]


def _require_whole(backbone: Path) -> None:
    """Its name is its hash."""
    describe(backbone)  # explains a missing file
    with backbone.open("rb") as file:
        if not hashlib.file_digest(file, "sha256").hexdigest().startswith(backbone.stem):
            raise damaged(backbone, REMEDY)


def _convert(backbone: Path) -> None:
    """To ONNX, if that has not been done. In another process, which takes torch's memory with it when it ends."""
    if describe(backbone).kind != "onnx" and not backbone.with_suffix(FLOAT32_SUFFIX).exists():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
            other.submit(graphs_of, backbone).result()
