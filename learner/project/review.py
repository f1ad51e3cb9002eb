"""What a change did to the hold-out, and the images that the user should look at."""

import numpy as np

from ...evaluation.project_report import Exhibit, render_project
from ...evaluation.standing import Standing, tally
from .folder import Model
from .pictures import Pictures
from .roster import Roster

MISLABELLED_DOUBT = 0.7
MOST_SHOWN = 60
THUMBNAIL = 128


def standing_of(model: Model, roster: Roster, earlier: Model, earlier_roster: Roster) -> Standing:
    assert model.verdicts
    held, predicted = roster.held_out, model.verdicts.predicted
    standing = tally(roster.classes, roster.labels[held], predicted[held])
    standing.suspects = int((model.verdicts.doubt > MISLABELLED_DOUBT).sum())
    taught = np.bincount(roster.labels[~held], minlength=len(roster.classes))
    for name, entry, count in zip(roster.classes, standing.classes.values(), taught.tolist(), strict=True):
        entry.taught, entry.new = count, name not in earlier.manifest.standing.classes
    if earlier.verdicts:
        # On the same images, so that a change of the hold-out is not read as a change of the model.
        was_right = dict(
            zip(earlier_roster.ids.tolist(), earlier.verdicts.predicted == earlier_roster.labels, strict=True)
        )
        for image, right in zip(roster.ids[held].tolist(), (predicted == roster.labels)[held].tolist(), strict=True):
            if earlier_roster.entries.get(image) == (entry_now := roster.entries[image]):
                standing.classes[entry_now.label].change += right - bool(was_right[image])
    return standing


def report_of(name: str, model: Model, roster: Roster, pictures: Pictures, notes: list[str]) -> str:
    def exhibits(chosen: np.ndarray) -> list[Exhibit]:
        assert model.verdicts
        rows = np.flatnonzero(chosen)[np.argsort(-model.verdicts.doubt[chosen], kind="stable")[:MOST_SHOWN]]
        ids, labels, predicted = roster.ids[rows], roster.labels[rows], model.verdicts.predicted[rows]
        return [
            Exhibit(image, pictures.origin(image), roster.classes[label], roster.classes[taken_for], pixels)
            for image, label, taken_for, pixels in zip(
                ids.tolist(), labels, predicted, pictures.pixels(ids, THUMBNAIL), strict=True
            )
        ]

    suspects, confused = [], []
    if model.verdicts:
        suspect = model.verdicts.doubt > MISLABELLED_DOUBT
        suspects = exhibits(suspect)
        confused = exhibits(roster.held_out & (model.verdicts.predicted != roster.labels) & ~suspect)
    return render_project(name, model.manifest.standing, notes, suspects, confused)
