"""What a change did to each class, and the images that the user should look at."""

from pathlib import PurePosixPath

import numpy as np

from ...evaluation.class_metrics import Standing, tally
from ...evaluation.project_report import Exhibit, render_project
from ...memory.near_copies import Positions
from .dataset import Roster
from .folder import Model
from .stored_images import Pictures

MISLABELLED_DOUBT = 0.7
MOST_SHOWN = 60
THUMBNAIL = 128


def standing_of(model: Model, roster: Roster, groups: Positions, earlier: Model, earlier_roster: Roster) -> Standing:
    assert model.verdicts
    predicted, doubt, scored = model.verdicts
    standing = tally(roster.classes, roster.labels[scored], predicted[scored], groups[scored])
    standing.held_out = int((scored & roster.held_out).sum())
    standing.spoiled = int((roster.held_out & np.isin(groups, groups[roster.tuned_on])).sum())
    standing.suspects = int((doubt > MISLABELLED_DOUBT).sum())
    taught = np.bincount(roster.labels[~roster.held_out], minlength=len(roster.classes))
    change = np.zeros_like(taught)
    if earlier.verdicts:
        # On the same images under the same labels, so that new images are not read as a change of the model.
        _, now, then = np.intersect1d(roster.ids, earlier_roster.ids, assume_unique=True, return_indices=True)
        number = {name: label for label, name in enumerate(roster.classes)}
        earlier_labels = np.array([number.get(name, -1) for name in earlier_roster.classes])[earlier_roster.labels]
        same = scored[now] & earlier.verdicts.scored[then] & (roster.labels[now] == earlier_labels[then])
        was_right = (earlier.verdicts.predicted == earlier_roster.labels)[then].astype(int)
        change = np.bincount(roster.labels[now], same * ((predicted == roster.labels)[now] - was_right), len(change))
    for label, (name, entry) in enumerate(standing.classes.items()):
        entry.taught, entry.change = int(taught[label]), int(change[label])
        entry.new = name not in earlier.manifest.standing.classes
    return standing


def report_of(name: str, model: Model, roster: Roster, pictures: Pictures, notes: list[str]) -> str:
    def exhibits(chosen: np.ndarray) -> list[Exhibit]:
        assert model.verdicts
        rows = np.flatnonzero(chosen)[np.argsort(-model.verdicts.doubt[chosen], kind="stable")[:MOST_SHOWN]]
        ids, labels, predicted = roster.ids[rows], roster.labels[rows], model.verdicts.predicted[rows]
        return [
            Exhibit(image, _shown(pictures.origin(image)), roster.classes[label], roster.classes[taken_for], pixels)
            for image, label, taken_for, pixels in zip(
                ids.tolist(), labels, predicted, pictures.pixels(ids, THUMBNAIL, "whole"), strict=True
            )
        ]

    suspects, confused = [], []
    if model.verdicts:
        suspect = model.verdicts.doubt > MISLABELLED_DOUBT
        suspects = exhibits(suspect)
        confused = exhibits(model.verdicts.scored & (model.verdicts.predicted != roster.labels) & ~suspect)
    return render_project(name, model.manifest.standing, notes, suspects, confused)


def _shown(origin: str) -> str:
    """Projects of format 1 stored some images under the user's whole path."""
    path = PurePosixPath(origin)
    return "/".join(path.parts[1:][-2:]) if path.is_absolute() else origin
