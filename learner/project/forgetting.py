"""Finding all that a class has ever had, and taking what was forgotten off the disk."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np

from ...memory import InputError, Store
from ...memory.errors import name_some
from ...memory.forget import retain
from .dataset import Roster
from .features import KeptFeatures
from .folder import Model, ProjectFolder
from .inputs import speller


def images_of(
    typed: Collection[str], now: Roster, history: Iterable[Roster], store: Store
) -> tuple[set[str], set[int], list[str]]:
    """The classes' names and images, and notes. What was undone is still in the store, and can be forgotten too."""
    ever: dict[str, set[int]] = defaultdict(set)
    for name, index in store.classes().items():
        ever[name].update(index.train.tolist(), index.test.tolist())
    for image, entry in (pair for roster in history for pair in roster.entries.items()):
        ever[entry.label].add(image)
    names, images, notes = set(map(speller([*ever, *now.classes]), typed)), set(), []
    if unknown := sorted(names - ever.keys()):
        raise InputError(f"the project has no class {name_some(unknown)}, so nothing was forgotten")
    for name in names:
        labels = {image: now.entries[image].label for image in ever[name] & now.entries.keys()}
        elsewhere = {image: label for image, label in labels.items() if label not in names}
        if elsewhere and name not in now.classes:
            others = name_some(sorted(set(elsewhere.values())))
            if ever[name] == elsewhere.keys():
                raise InputError(f"the images of {name!r} are now in {others}, so nothing was forgotten")
            notes.append(f"Kept, as they are now in {others}: {len(elsewhere):,} of the images that {name!r} had.")
        images |= ever[name] - elsewhere.keys()
    return names, images, notes


def take_off_disk(folder: ProjectFolder, model: Model) -> None:
    """All images and features that no version has."""
    rosters = (folder.roster([version]) for version in model.manifest.versions + model.manifest.undone)
    wanted = np.fromiter({image for roster in rosters for image in roster.entries}, np.int64)
    for features in folder.feature_folders():
        KeptFeatures(features).retain(wanted)
    retain(folder.store, wanted)
    model.manifest.purging = False
    folder.commit(model)
