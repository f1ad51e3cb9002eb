"""The `amu categories` commands."""

import json as json_text
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cyclopts import App, Parameter

from ..learner.catalogue import CATEGORY_LEARNERS
from ..memory import InputError
from .failure import printable, warn

if TYPE_CHECKING:
    from ..learner.categories.model import CategoryModel

MOST_SHOWN = 10

categories = App(name="categories", default_parameter=Parameter(negative=()))


@categories.command
def compare(
    train: Path,
    test: Path,
    /,
    *,
    out: Path,
    features: str = "deep",
    backbone: str | None = None,
    learners: str = ",".join(CATEGORY_LEARNERS),
    orders: int = 10,
    address: str | None = None,
    in_process: bool = False,
) -> None:
    """Compare cLVQ with a perceptron and an SVM, learning the training objects one by one.

    Parameters
    ----------
    train
        A CSV table with the columns image and object, and one for each category.
    test
        The same for other objects.
    out
        Folder for results.json and report.html.
    features
        `deep` (a pretrained network), `parts` (dense SIFT, no download), or a CSV table of your own.
    backbone
        The timm model of `deep`, by name or folder. Default: resnet18.a1_in1k.
    learners
        Which to compare.
    orders
        How many random orders of the objects to average over.
    address
        The Ray cluster to run on. Default: a private Ray.
    in_process
        Run in this process, without Ray.
    """
    from ..cluster.categories import compare_categories
    from .terminal import Terminal

    names = list(dict.fromkeys(learners.lower().replace(",", " ").split()))
    with Terminal() as terminal:
        terminal.begin("Features, then learning", orders * len(names))
        results = compare_categories(
            train, test, out, features, backbone, names, orders, address, in_process, terminal.advance
        )
    print(
        f"{'Learner':12}", *(f"{group.capitalize() + ' %':>9}" for group in results.groups), " Training  Stored vectors"
    )
    for name, result in results.learners.items():
        accuracies = (f"{value:9.1f}" for value in result.groups.values())
        print(f"{name:12}", *accuracies, f"{result.train_seconds:7.2f} s {result.stored_vectors:15,.0f}")
    print(f"\nBalanced accuracy on the test views, over {orders} orders. Report: {out / 'report.html'}")


@categories.command
def teach(
    model: Path, /, *views: Path, labels: str | None = None, features: str | None = None, backbone: str | None = None
) -> None:
    """Show views of one object with what is known of it, or a table of objects. Teach a view again to correct it.

    Parameters
    ----------
    model
        The model's file, made if need be.
    views
        Images or folders of them. Without --labels, one CSV table as for `compare`.
    labels
        Such as "red, cup, not car". Categories that are not named stay unknown.
    features
        For a new model: `deep` (the default), `parts`, or a CSV table of your own, which is then always needed.
    backbone
        For a new model: the timm model of `deep`, by name or folder.
    """
    from ..learner.categories.labels import read_labels, stated
    from ..learner.categories.model import CategoryModel
    from ..memory.files import lock

    if labels is None and (len(views) != 1 or views[0].suffix.lower() not in (".csv", ".tsv", ".txt")):
        raise InputError('give images with --labels, such as "red, cup, not car", or one CSV table')
    if model.is_dir():
        raise InputError(f"{model} is a folder: give the model's file first, and then the views")
    model.parent.mkdir(parents=True, exist_ok=True)
    with lock(model.with_name(f".{model.name}.lock")):
        categories = CategoryModel(model, features, backbone)
        labelled = (
            read_labels(views[0], categories.zero_is_unknown) if labels is None else stated(_files(views), labels)
        )
        known, vectors = set(getattr(categories.learner, "categories_", [])), categories.views(labelled.files)
        categories.teach(labelled, vectors)
    if labelled.note:
        print(labelled.note)
    if new := [name for name in labelled.categories if name not in known]:
        print("New categories:", printable(", ".join(new)))
    answers = categories.answers(vectors)
    for name, answer in list(zip(labelled.names, answers, strict=True))[:MOST_SHOWN]:
        print(printable(f"{name}: {_in_words(answer)}"))
    given = [
        (a[c], label)
        for a, row in zip(answers, labelled.labels, strict=True)
        for c, label in zip(labelled.categories, row, strict=True)
    ]
    wrong = sum(score is not None and (score > 0) != (label > 0) for score, label in given if abs(label) == 1)
    print(f"Views learned: {len(answers):,}. Labels that it still gets wrong on them: {wrong:,}. Saved in {model}.")


@categories.command
def predict(
    model: Path,
    /,
    *views: Path,
    json: bool = False,
    explain: bool = False,
    features: str | None = None,
    backbone: str | None = None,
) -> None:
    """Say which categories each view belongs to.

    Parameters
    ----------
    model
        A file made by `teach`.
    views
        Images or folders of them.
    json
        Print every category's confidence, from -1 for no to 1 for yes.
    explain
        Also say which features and how many nodes decide each category.
    features
        A CSV table of your own features, if the model was taught from one.
    backbone
        The backbone's folder, if it has moved.
    """
    from ..learner.categories.model import CategoryModel

    if not model.is_file():
        raise InputError(f"{model} does not exist: make it with 'amu categories teach'")
    categories = CategoryModel(model, features, backbone)
    answers, unreadable = categories.look_at(_files(views))
    for file, reason in unreadable.items():
        warn(f"skipped {file}: {reason}")
    if json:
        print(json_text.dumps([{"path": file, "confidence": answer} for file, answer in answers.items()], indent=1))
    else:
        lines = [f"{file}: {_in_words(answer)}" for file, answer in answers.items()]
        print(*map(printable, lines + (_reasons(categories) if explain else [])), sep="\n")
    if unreadable:
        sys.exit(2)


def _files(paths: tuple[Path, ...]) -> list[str]:
    from ..memory.sources.tree import images_in

    if not (files := [file for path in paths for file in (images_in(path) if path.is_dir() else [str(path)])]):
        raise InputError("give some images, or a folder that has some")
    return files


def _in_words(answer: dict[str, Any]) -> str:
    yes = sorted((name for name, score in answer.items() if score and score > 0), key=lambda name: -answer[name])
    undecided = ", ".join(name for name, score in answer.items() if score is None)
    words = ", ".join(f"{name} ({answer[name]:.2f})" for name in yes) or "no category"
    return words + (f"; needs both a yes and a no to judge {undecided}" if undecided else "")


def _reasons(categories: "CategoryModel") -> list[str]:
    lines = []
    for category in categories.learner.categories_:
        features, _, _, signs = categories.learner.explain(category)
        best = ", ".join(map(categories.features.name, features[:5].tolist()))
        lines.append(
            f"{category}: {(signs > 0).sum()} nodes for, {(signs < 0).sum()} against, {len(features)} features: {best}"
        )
    return lines
