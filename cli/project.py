"""The `amu project` commands."""

import json as json_text
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from ..memory import InputError
from .failure import warn
from .opening import opened
from .options import Device, Exclude

project = App(name="project", default_parameter=Parameter(negative=()))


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
    with opened(project) as (recognizer, display):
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
    """
    with opened(project, device=device) as (recognizer, display):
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
    with opened(project) as (recognizer, _):
        recognizer.export(file)
    print(f"Wrote {file}.")


@project.command
def pack(project: Path, out: Path, /) -> None:
    """Copy a project without its photos. The copy predicts, serves and can still be taught.

    Parameters
    ----------
    project
        A folder made by `amu teach`.
    out
        A new folder.
    """
    with opened(project) as (recognizer, _):
        recognizer.pack(out)
    print(f"Wrote {out}. It has the photos' features and labels, but neither the photos nor their names.")


@project.command
def explain(
    project: Path, /, *paths: Path, out: Path = Path("why.html"), json: bool = False, device: Device = "auto"
) -> None:
    """Show what decided each prediction: a heat map, and the nearest taught images.

    Parameters
    ----------
    project
        A folder made by `amu teach` or `amu run`.
    paths
        Images, or folders of them.
    out
        The page to write.
    json
        Print JSON, and write no page.
    """
    from ..evaluation.pages import may_hold_explanations, render_page

    if not (json or may_hold_explanations(out)):
        raise InputError(f"can't write the page {out}: give --out a new file's name, in a folder that exists")
    with opened(project, device=device) as (recognizer, _):
        explanations = [each.as_json(pictures=not json) for each in recognizer.explain(paths)]
    if not explanations:
        raise InputError("give some images, or a folder that has some")
    if json:
        print(json_text.dumps(explanations, indent=1))
    else:
        out.write_text(render_page("explanations.html.jinja", explanations=explanations), "utf-8", "backslashreplace")
        print(f"Wrote {out}.")
    if failed := [each for each in explanations if each["error"]]:
        for each in failed:
            warn(f"skipped {each['path']}: {each['error']}")
        sys.exit(2)


@project.command
def threshold(
    project: Path,
    /,
    *,
    good: str | None = None,
    miss: str | None = None,
    precision: str | None = None,
    off: bool = False,
) -> None:
    """Set the operating point: how many mistakes are tolerable. Images that would risk more get the answer "unsure".

    Parameters
    ----------
    project
        A folder made by `amu teach`.
    good
        The class of good parts. All others count as defects.
    miss
        The share of defects that may pass as good, such as 5% or 0.05.
    precision
        In place of those two, the share of answers that must be right, such as 95%.
    off
        Answer every image again.
    """
    if off == bool(good or miss or precision):
        raise InputError("give --good CLASS with --miss SHARE, or --precision SHARE, or --off")
    with opened(project) as (recognizer, display):
        metrics = recognizer.set_operating_point(good=good, miss=_share(miss), precision=_share(precision))
        display.operating_point(metrics, recognizer.history()[-1])


@project.command
def relabel(
    project: Path,
    /,
    *,
    images: Annotated[tuple[str, ...], Parameter(name="--image", consume_multiple=True)],
    label: str,
) -> None:
    """Correct the label of taught images, or confirm the one that they have. It is then not questioned again.

    Parameters
    ----------
    project
        A folder made by `amu teach`.
    images
        Image files or, where no such file exists, the names or ids that the report shows.
    label
        Their class.
    """
    with opened(project) as (recognizer, display):
        display.changed(recognizer.relabel(dict.fromkeys(images, label)), project)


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
    with opened(project) as (recognizer, display):
        display.changed(recognizer.rename(old, new), project)


@project.command
def undo(project: Path, /) -> None:
    """Take back the last change, unless that was a forget.

    Parameters
    ----------
    project
        A folder made by `amu teach`.
    """
    with opened(project) as (recognizer, display):
        display.changed(recognizer.undo(), project)


@project.command
def redo(project: Path, /) -> None:
    """Take back the last undo.

    Parameters
    ----------
    project
        A folder made by `amu teach`.
    """
    with opened(project) as (recognizer, display):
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
    with opened(project) as (recognizer, display):
        display.changed(recognizer.forget(classes, images), project)


def _share(typed: str | None) -> float | None:
    """Such as 0.05, 0,05 or 5%."""
    if typed is None:
        return None
    number = typed.strip().replace(",", ".")
    try:
        return float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
    except ValueError:
        raise InputError(f"{typed!r} is not a share: give one such as 5% or 0.05") from None
