"""`amu teach`, `amu predict` and the `amu project` commands."""

import json as json_text
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, Parameter

from ..memory import InputError
from ..memory.allocator import keep_freed_memory
from .failure import warn
from .options import Exclude

if TYPE_CHECKING:
    from ..learner import Recognizer
    from .project_display import ProjectDisplay

Device = Literal["auto", "cpu", "cuda"]
Switch = Annotated[bool, Parameter(negative=())]

project = App(name="project", default_parameter=Parameter(negative=()))


def teach(
    project: Path,
    folder: str,
    /,
    *,
    label: str | None = None,
    exclude: Exclude = (),
    backbone: str | None = None,
    image_size: int | None = None,
    framing: Literal["whole", "crop"] | None = None,
    fine_tune: Switch = False,
    epochs: int | None = None,
    learning_rate: float | None = None,
    threshold: float = 0.7,
    augment: Literal["crop-flip", "crop", "none"] = "crop-flip",
    seed: int = 0,
    device: Device = "auto",
    threads: int | None = None,
) -> None:
    """
    Parameters
    ----------
    project
        The project's folder, made if need be.
    folder
        A folder or zip of class folders, the folder of one class, or a CSV list with the columns image and label.
    label
        All of FOLDER, or the one image given in its place, is of this class.
    backbone
        A pretrained timm model or its folder, or a run's folder. Default: the project's own, and at first DINOv2-small.
    image_size
        Side in pixels that images are scaled to. Default: the project's own, and at first 224.
    framing
        `whole` squeezes all of an image into that square, and `crop` keeps its centre. Default: the project's own, and
        at first whole.
    fine_tune
        Train the backbone too, check what it forgets, and repair that. The next five settings are for this.
    epochs
        Passes over the images. Default: 2.
    learning_rate
        The peak rate. Default: 0.00001.
    threshold
        An old class whose checked recall is below this is repaired.
    augment
        Random shifts and mirroring.
    seed
        Fixes every random choice.
    device
        `auto` takes CUDA if there is one.
    threads
        Default: one for each core.
    """
    settings: dict[str, Any] = {"backbone": backbone, "image_size": image_size, "fine_tune": fine_tune}
    settings |= {
        "epochs": epochs,
        "learning_rate": learning_rate,
        "threshold": threshold,
        "augment": augment,
        "seed": seed,
        "framing": framing,
        "exclude": exclude,
    }
    with _opened(project, device=device, threads=threads) as (recognizer, display):
        display.changed(recognizer.teach(folder if label is None else {label: folder}, **settings), project)


def predict(
    project: Path,
    /,
    *paths: Path,
    top: int = 3,
    json: Switch = False,
    csv: Switch = False,
    float32: Annotated[bool, Parameter(name="--float32", negative=())] = False,
    device: Device = "auto",
    threads: int | None = None,
) -> None:
    """
    Parameters
    ----------
    project
        A folder made by `amu teach` or `amu run`.
    paths
        Images, or folders of them.
    top
        How many labels to give for each.
    json
        Print JSON.
    csv
        Print CSV.
    float32
        Give the answers of the ONNX export: compute in float32, on fully decoded photos. This is slower.
    device
        `auto` takes CUDA if there is one.
    threads
        Default: one for each core.
    """
    from .project_display import print_predictions

    if json and csv:
        raise InputError("give --json or --csv, not both")
    with _opened(project, device=device, threads=threads, float32=float32) as (recognizer, _):
        predictions, classes = recognizer.predict(paths, top), recognizer.classes()
    if not predictions:
        raise InputError("give some images, or a folder that has some")
    if json:
        print(json_text.dumps([asdict(prediction) for prediction in predictions], indent=1))
    else:
        print_predictions(predictions, csv, has_rivals=len(classes) > 1)
    if failed := [prediction for prediction in predictions if prediction.error]:
        for each in failed:
            warn(f"skipped {each.path}: {each.error}")
        sys.exit(2)


@project.command
def status(project: Path, /, *, json: bool = False) -> None:
    """Show the estimated accuracy, how each class does, and what can be undone.

    Parameters
    ----------
    project
        A folder made by `amu teach`.
    json
        Print JSON.
    """
    with _opened(project) as (recognizer, display):
        metrics, history = recognizer.status(), recognizer.history()
        if not json:
            return display.status(metrics, history)
    print(json_text.dumps(metrics.model_dump() | {"history": [each.model_dump() for each in history]}, indent=1))


@project.command
def evaluate(
    project: Path, folder: str, /, *, exclude: Exclude = (), json: bool = False, device: Device = "auto"
) -> None:
    """Score a project or a run's model on labelled images, without learning from them.

    Parameters
    ----------
    project
        A folder made by `amu teach` or `amu run`.
    folder
        As for `amu teach`. If it has a test split, that is used.
    json
        Print JSON.
    device
        `auto` takes CUDA if there is one.
    """
    with _opened(project, device=device) as (recognizer, display):
        metrics = recognizer.evaluate(folder, exclude=exclude)
        if not json:
            return display.evaluated(metrics)
    print(metrics.model_dump_json(indent=1))


@project.command
def export(project: Path, file: Path, /) -> None:
    """Write the model as one ONNX file, with its resizing, normalisation and labels.

    Parameters
    ----------
    project
        A folder made by `amu teach` or `amu run`.
    file
        Such as model.onnx.
    """
    with _opened(project) as (recognizer, _):
        recognizer.export(file)
    print(f"Wrote {file}.")


@project.command
def rename(project: Path, old: str, new: str, /) -> None:
    """Rename a class, or merge it into another.

    Parameters
    ----------
    project
        A folder made by `amu teach`.
    old
        The class.
    new
        Its new name, or the class to merge it into.
    """
    with _opened(project) as (recognizer, display):
        display.changed(recognizer.rename(old, new), project)


@project.command
def undo(project: Path, /) -> None:
    """Take back the last teach or rename.

    Parameters
    ----------
    project
        A folder made by `amu teach`.
    """
    with _opened(project) as (recognizer, display):
        display.changed(recognizer.undo(), project)


@project.command
def redo(project: Path, /) -> None:
    """Take back the last undo.

    Parameters
    ----------
    project
        A folder made by `amu teach`.
    """
    with _opened(project) as (recognizer, display):
        display.changed(recognizer.redo(), project)


@project.command
def forget(
    project: Path,
    /,
    *,
    classes: Annotated[tuple[str, ...], Parameter(name="--class", consume_multiple=True)] = (),
    images: Annotated[tuple[str, ...], Parameter(name="--image", consume_multiple=True)] = (),
) -> None:
    """Remove classes or images for good: from the store, the features, the classifier and the undo history.

    Parameters
    ----------
    project
        A folder made by `amu teach`.
    classes
        Names of classes.
    images
        Image files or, where no such file exists, the names or ids that the report shows.
    """
    with _opened(project) as (recognizer, display):
        display.changed(recognizer.forget(classes, images), project)


@contextmanager
def _opened(project: Path, **options: Any) -> Iterator[tuple["Recognizer", "ProjectDisplay"]]:
    from ..learner import Recognizer
    from .project_display import ProjectDisplay

    keep_freed_memory()
    with ProjectDisplay() as display:
        yield Recognizer(project, observer=display, **options), display
