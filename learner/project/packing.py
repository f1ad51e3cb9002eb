"""A copy of a project without its images. It keeps their features, so it can still be taught."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from ...memory import InputError, Store
from ...memory.files import write_atomically
from ...memory.store import create_store
from ..inference.saved_model import BACKBONES
from .dataset import DatasetVersion
from .extraction import Extraction
from .features import FeatureCache
from .folder import Manifest, Project, ProjectFolder
from .reporting import report_of
from .stored_images import StoredImages


def pack(project: Project, dataset: DatasetVersion, extraction: Extraction, out: Path) -> None:
    """Only the current version goes into `out`, which appears whole or not at all. The caller holds the lock."""
    source = extraction.folder
    if not project.model:
        raise InputError(f"{source.path} knows no class: teach it some with 'amu teach'")
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out} exists: name a new folder for the packed project")
    if out.resolve().is_relative_to(source.path.resolve()):
        raise InputError(f"{out} is inside the project: name a folder outside it")
    # Images that wait for their class to be taught have no features.
    dataset = dataset.without(dataset.entries.keys() - dataset.ids.tolist(), ())
    version = project.manifest.versions[-1].model_copy()
    with Store(source.store) as store:
        features, tones = extraction.features(version, dataset.ids, StoredImages(store)), store.tones()

    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".packing-", dir=out.parent) as scratch:
        packed = ProjectFolder(Path(scratch, "project"))
        (packed.path / BACKBONES).mkdir(parents=True)
        for file in project.model.backbone_files():
            shutil.copyfile(file, packed.path / BACKBONES / file.name)
        FeatureCache(packed.features / version.features).add([(dataset.ids, features)])
        version.dataset = packed.add_dataset(dataset)
        metrics = project.manifest.metrics.model_copy(update={"undone": 0, "notes": []})
        project = replace(project, manifest=Manifest(versions=[version], metrics=metrics, shortened=True))
        create_store(packed.store)
        with Store(packed.store) as store:
            store.set_tones(tones)
            write_atomically(packed.report, report_of(out.name, project, dataset, StoredImages(store), []).encode())
        packed.commit(project)
        packed.path.replace(out)
