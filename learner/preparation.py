"""From a user's data and settings to a plan: start a new run, or make sure that the folder holds this one."""

import secrets
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..memory import ClassIndex, InputError, Source, Store, ingest, open_source
from ..memory.errors import name_some
from ..memory.index import fingerprint
from ..memory.sources import NAMED
from .class_order import divide_into_tasks
from .folder import Manifest, RunFolder
from .plan import Plan, make_plan
from .progress import Observer
from .settings import Settings, flag

# Where a run executes may change between attempts. The class order is compared by content.
FREE_TO_CHANGE = {"address", "device", "in_process", "class_order"}


@dataclass(frozen=True)
class Data:
    """A store that runs share, or a source that the run copies into a store of its own."""

    name: str
    location: Path | Source
    fingerprints: dict[str, str]
    stored: dict[str, ClassIndex] | None = None

    @classmethod
    def open(cls, data: Path | str, out: Path) -> "Data":
        if data not in NAMED and Store.exists(data):
            return cls.of_store(Path(data), _classes(Path(data)))
        source = open_source(data, apart_from=out)
        return cls(Path(data).resolve().name, source, source.fingerprints())

    @classmethod
    def of_store(cls, store: Path, classes: dict[str, ClassIndex]) -> "Data":
        fingerprints = {name: index.fingerprint() for name, index in classes.items()}
        return cls(store.resolve().name, store.resolve(), fingerprints, classes)


@dataclass(frozen=True)
class Job:
    """A run that is ready to go, as its driver sees it."""

    data: str
    store: Path
    fingerprint: str
    folder: RunFolder
    manifest: Manifest
    plan: Plan


def prepare(data: Data, folder: RunFolder, settings: Settings, cores: int, fresh: bool, observer: Observer) -> Job:
    """Nothing of an earlier run is touched until the new one is known to be sound. The folder must be locked."""
    folder.require_own_files()
    if settings.device == "cuda":
        from .hardware import require_cuda  # otherwise the driver has no need of torch

        require_cuda()
    tasks = divide_into_tasks(data.fingerprints, settings)
    manifest = None if fresh else folder.read_manifest()
    own_store = isinstance(data.location, Source)
    if manifest:
        _require_same(folder, _data_difference(manifest, data.fingerprints, own_store))
        settings = settings.model_copy(update={"threads": settings.threads or manifest.settings["threads"]})

    store = data.location if isinstance(data.location, Path) else folder.store.resolve()
    readable, notes = store, []
    try:
        if isinstance(data.location, Source) and not (manifest and Store.exists(store)):
            readable = folder.incoming_store
            shutil.rmtree(readable, ignore_errors=True)
            observer.ingesting(len(data.location))
            notes = ingest(readable, data.location, observer.advance).notes
        classes = data.stored or _classes(readable)
        plan = make_plan(manifest.run if manifest else secrets.token_hex(16), settings, tasks, classes, cores)
        recorded = plan.settings.model_dump(mode="json")
        if manifest:
            _require_same(folder, _settings_difference(manifest, recorded, tasks))
        else:
            if plan.unscored:
                notes.append(f"Not in the accuracies, for lack of images to score on: class {name_some(plan.unscored)}")
            manifest = Manifest(
                run=plan.run,
                scoring_key=secrets.token_hex(16),
                settings=recorded,
                tasks=tasks,
                data=data.fingerprints,
                own_store=own_store,
                notes=notes,
            )
            folder.start(manifest, keep_store=readable == folder.store.resolve())
        if readable != store:
            readable.rename(store)
    finally:
        shutil.rmtree(folder.incoming_store, ignore_errors=True)
    return Job(data.name, store, fingerprint(classes, plan.classes), folder, manifest, plan)


def _classes(store: Path) -> dict[str, ClassIndex]:
    with Store(store) as opened:
        return opened.classes()


def _require_same(folder: RunFolder, difference: str) -> None:
    if difference:
        raise InputError(
            f"{folder.path} holds another run ({difference}): give another --out, or --fresh to replace it"
        )


def _data_difference(manifest: Manifest, now: Mapping[str, str], own_store: bool) -> str:
    if own_store != manifest.own_store:
        return f"its data was a {'source, not a store' if manifest.own_store else 'store, not a source'}"
    before = manifest.data
    changes = {
        "has gained class": [name for name in now if name not in before],
        "has lost class": [name for name in before if name not in now],
        "has changed in class": [name for name in now if before.get(name, now[name]) != now[name]],
    }
    return "; ".join(f"the data {change} {name_some(names)}" for change, names in changes.items() if names)


def _settings_difference(manifest: Manifest, now: Mapping[str, Any], tasks: list[list[str]]) -> str:
    changes = [
        f"{flag(name)} was {str(before).lower()} and is now {str(now[name]).lower()}"
        for name, before in manifest.settings.items()
        if name not in FREE_TO_CHANGE and now[name] != before
    ]
    return "; ".join(changes) or ("" if tasks == manifest.tasks else "the class order differs")
