"""What a change did to each class, and the images that the user should look at."""

import numpy as np

from ...evaluation.class_metrics import Metrics, class_metrics
from ...evaluation.project_report import Thumbnail, render_project
from ...memory.near_copies import Positions
from .dataset import DatasetVersion
from .folder import Project
from .stored_images import StoredImages

MISLABELLED_SCORE = 0.7
MOST_SHOWN = 60
THUMBNAIL = 128


def metrics_of(
    project: Project, dataset: DatasetVersion, groups: Positions, earlier: Project, earlier_dataset: DatasetVersion
) -> Metrics:
    assert project.out_of_fold
    predicted, label_error, scored = project.out_of_fold
    metrics = class_metrics(dataset.classes, dataset.labels[scored], predicted[scored], groups[scored])
    metrics.held_out = int((scored & dataset.held_out).sum())
    metrics.spoiled = int((dataset.held_out & np.isin(groups, groups[dataset.tuned_on])).sum())
    metrics.suspects = int((label_error > MISLABELLED_SCORE).sum())
    taught = np.bincount(dataset.labels[~dataset.held_out], minlength=len(dataset.classes))
    change = np.zeros_like(taught)
    if earlier.out_of_fold:
        # On the same images under the same labels, so that new images are not read as a change of the model.
        _, now, then = np.intersect1d(dataset.ids, earlier_dataset.ids, assume_unique=True, return_indices=True)
        number = {name: label for label, name in enumerate(dataset.classes)}
        earlier_labels = np.array([number.get(name, -1) for name in earlier_dataset.classes])[earlier_dataset.labels]
        same = scored[now] & earlier.out_of_fold.scored[then] & (dataset.labels[now] == earlier_labels[then])
        was_right = (earlier.out_of_fold.predicted == earlier_dataset.labels)[then].astype(int)
        change = np.bincount(dataset.labels[now], same * ((predicted == dataset.labels)[now] - was_right), len(change))
    for label, (name, entry) in enumerate(metrics.classes.items()):
        entry.taught, entry.change = int(taught[label]), int(change[label])
        entry.new = name not in earlier.manifest.metrics.classes
    return metrics


def report_of(name: str, project: Project, dataset: DatasetVersion, stored: StoredImages, notes: list[str]) -> str:
    def thumbnails(chosen: np.ndarray) -> list[Thumbnail]:
        assert project.out_of_fold
        chosen = chosen & stored.holds(dataset.ids)
        rows = np.flatnonzero(chosen)[np.argsort(-project.out_of_fold.label_error[chosen], kind="stable")[:MOST_SHOWN]]
        ids, labels, predicted = dataset.ids[rows], dataset.labels[rows], project.out_of_fold.predicted[rows]
        return [
            Thumbnail(image, stored.name(image), dataset.classes[label], dataset.classes[taken_for], pixels)
            for image, label, taken_for, pixels in zip(
                ids.tolist(), labels, predicted, stored.pixels(ids, THUMBNAIL, "whole"), strict=True
            )
        ]

    suspects, confused = [], []
    if project.out_of_fold:
        suspect = project.out_of_fold.label_error > MISLABELLED_SCORE
        suspects = thumbnails(suspect)
        confused = thumbnails(project.out_of_fold.scored & (project.out_of_fold.predicted != dataset.labels) & ~suspect)
    point = project.manifest.versions[-1].operating_point if project.model else None
    return render_project(name, project.manifest.metrics, notes, suspects, confused, point.in_words() if point else "")
