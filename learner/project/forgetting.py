"""Finding all that a class has ever had, and taking what was forgotten off the disk."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np

from ...memory import InputError, Store
from ...memory.errors import name_some
from ...memory.forget import retain
from .dataset import DatasetVersion
from .features import FeatureCache
from .folder import Project, ProjectFolder
from .inputs import speller


def images_of(
    typed: Collection[str], now: DatasetVersion, history: Iterable[DatasetVersion], store: Store
) -> tuple[set[str], set[int], list[str]]:
    """The classes' names and images, and notes. What was undone is still in the store, and can be forgotten too."""
    ever: dict[str, set[int]] = defaultdict(set)
    for name, index in store.classes().items():
        ever[name].update(index.train.tolist(), index.test.tolist())
    for image, entry in (pair for dataset in history for pair in dataset.entries.items()):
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


def purge_removed(folder: ProjectFolder, project: Project) -> None:
    """All images and features that no version has."""
    datasets = (folder.dataset([version]) for version in project.manifest.versions + project.manifest.undone)
    wanted = np.fromiter({image for dataset in datasets for image in dataset.entries}, np.int64)
    for features in folder.feature_folders():
        FeatureCache(features).retain(wanted)
    retain(folder.store, wanted)
    project.manifest.purging = False
    folder.commit(project)
