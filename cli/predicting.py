"""`amu predict`."""

import json as json_text
import sys
from dataclasses import asdict
from pathlib import Path

from ..memory import InputError
from .failure import warn
from .opening import opened
from .options import Device, Float32, Switch


def predict(
    project: Path,
    /,
    *paths: Path,
    top: int = 3,
    json: Switch = False,
    csv: Switch = False,
    sort_into: Path | None = None,
    float32: Float32 = False,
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
    sort_into
        Also copy each image into a folder of its label's name, inside this one. Put those right, and teach this folder.
    threads
        Default: one for each core.
    """
    from .project_display import print_predictions

    if json and csv:
        raise InputError("give --json or --csv, not both")
    if sort_into and any(sort_into.resolve().is_relative_to(path.resolve()) for path in (project, *paths)):
        raise InputError(f"{sort_into} is inside the project or among the images: sort into a folder outside them")
    with opened(project, device=device, threads=threads, float32=float32) as (recognizer, _):
        predictions, classes = recognizer.predict(paths, top), recognizer.classes()
    if not predictions:
        raise InputError("give some images, or a folder that has some")
    if json:
        print(json_text.dumps([asdict(prediction) for prediction in predictions], indent=1))
    else:
        print_predictions(predictions, csv, has_rivals=len(classes) > 1)
    if sort_into:
        from ..learner.project import sorting

        counts = sorting.sort_into(sort_into, predictions)
        warn(
            f"Copied {counts.total():,} images into {sort_into}, {counts[sorting.UNSURE_FOLDER]:,} of them into "
            f"{sorting.UNSURE_FOLDER!r}. These are guesses: look through every folder before you teach it."
        )
    if failed := [prediction for prediction in predictions if prediction.error]:
        for each in failed:
            warn(f"skipped {each.path}: {each.error}")
        sys.exit(2)
