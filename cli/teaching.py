"""`amu teach`."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Literal

from .failure import warn
from .opening import opened
from .options import Device, Exclude, Switch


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
    address: str | None = None,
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
        Try to improve the backbone for your images, and keep only what wins in cross-validation. The next five settings
        are for its training.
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
    threads
        Default: one for each core, and on a cluster one for each worker.
    address
        Compute the images' features on this Ray cluster, as HOST:PORT or `auto`.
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
    own_device = "auto" if address and device == "cuda" else device  # the GPUs may be only the cluster's
    with (
        _extractors(project, address, device, threads) as extractors,
        opened(project, device=own_device, threads=threads, extractors=extractors) as (recognizer, display),
    ):
        display.changed(recognizer.teach(folder if label is None else {label: folder}, **settings), project)


def _extractors(project: Path, address: str | None, device: str, threads: int | None) -> AbstractContextManager[Any]:
    if not address:
        return nullcontext()
    from ..cluster.frozen_features import cluster_extractors

    return cluster_extractors(project, address, device, threads, warn)
