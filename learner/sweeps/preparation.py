"""From a grid to jobs. The whole grid is checked before anything in the folder changes."""

import hashlib
import json
import secrets
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from ...memory.index import fingerprint
from ..catalogue import BUILT_IN
from ..progress import Observer
from ..runs.class_order import divide_into_tasks
from ..runs.data import Data
from ..runs.plan import Plan, make_plan
from ..runs.plugins import add_file, literal
from ..runs.preparation import Job, new_manifest, require_sound
from ..settings import PLACE, REVISION, Role, Settings, lists_numbers, with_role
from .folder import Entry, SweepFolder, SweepManifest, identity
from .grid import PARAMS, flatten


@dataclass(frozen=True)
class Sweep:
    """`points` are the grid's distinct ones; the manifest also has those of earlier grids."""

    folder: SweepFolder
    manifest: SweepManifest
    store: Path
    data: Data
    points: list[tuple[Entry, Plan]]
    merged: int

    def job(self, entry: Entry, plan: Plan) -> Job:
        """The point's run, started or taken up. Its folder must be locked."""
        folder = self.folder.run(entry)
        self.folder.results(entry)  # raises if they are another run's
        if not (manifest := folder.read_manifest()):
            folder.require_own_files()
            manifest = new_manifest(self.data, plan, []).model_copy(update={"point": entry.identity})
            folder.start(manifest, keep_store=False)
        folder.require_same(self.data.difference(manifest, folder.store))
        expected = fingerprint(self.data.stored or {}, plan.classes)
        return Job(self.data.name, self.store, expected, folder, manifest, replace(plan, run=manifest.run))


def prepare_sweep(
    data: Data,
    folder: SweepFolder,
    points: list[Settings],
    axes: list[str],
    cores: int,
    default_threads: int,
    fresh: bool,
    observer: Observer,
) -> Sweep:
    """The folder must be locked."""
    folder.require_own_files()
    points = [settings.for_classes(len(data.fingerprints)) for settings in points]
    orders = [divide_into_tasks(data.fingerprints, settings) for settings in points]
    earlier = None if fresh else folder.read_manifest()
    if earlier:
        folder.require_same(data.difference(earlier, folder.store))
    revision = earlier.revision if earlier else REVISION
    threads = earlier.threads if earlier else points[0].threads or default_threads
    points = [settings.model_copy(update={"threads": settings.threads or threads}) for settings in points]

    with data.resolved_store(folder, bool(earlier), observer) as resolved:
        plans = [
            _without_inactive(make_plan(secrets.token_hex(16), settings, tasks, resolved.classes, cores, revision))
            for settings, tasks in zip(points, orders, strict=True)
        ]
        require_sound(plans, points[0].params)
        code = _code(plans)
        manifest = earlier or SweepManifest(
            name=data.name,
            data=data.fingerprints,
            own_store=data.is_source,
            notes=resolved.notes,
            threads=threads,
            revision=revision,
        )
        folder.admit_code(manifest, code)
        folder.drop_deleted(manifest)
        known = {entry.identity: entry for entry in manifest.points}
        distinct: dict[str, tuple[Entry, Plan]] = {}
        for settings, plan in zip(points, plans, strict=True):
            effective = _effective(plan)
            if (key := identity(effective)) not in known:
                known[key] = manifest.add(_described(settings, plan), effective, axes)
            distinct.setdefault(key, (known[key], plan))
        if earlier:
            folder.write_manifest(manifest)
        else:
            folder.start(manifest, resolved.keep_store)
    for entry, _ in distinct.values():
        folder.run(entry).path.mkdir(parents=True, exist_ok=True)  # or one that is waiting would count as deleted
    stored = Data.of_store(resolved.store, resolved.classes, data.name)
    return Sweep(folder, manifest, resolved.store, stored, list(distinct.values()), len(points) - len(distinct))


def _without_inactive(plan: Plan) -> Plan:
    """So that a point has the same rules whichever of its equals the grid names first."""
    inactive = plan.settings.inactive_settings() & with_role(Role.SWAPS)
    defaults = {name: Settings.model_fields[name].default for name in inactive}
    return replace(plan, settings=plan.settings.model_copy(update=defaults))


def _effective(plan: Plan) -> dict[str, Any]:
    inactive, described = (
        plan.settings.inactive_settings(),
        _described(plan.settings.model_copy(update={"params": {}}), plan),
    )
    parameters = {
        PARAMS + k: v for kind in BUILT_IN if kind not in inactive for k, v in plan.parts.parameters(kind).items()
    }
    return {key: value for key, value in described.items() if key not in inactive} | to_jsonable_python(parameters)


def _described(settings: Settings, plan: Plan) -> dict[str, Any]:
    values = flatten(settings.model_dump(mode="json", exclude=PLACE))
    values |= {PARAMS + name: literal(value) for name, value in settings.params.items()}
    if settings.class_order:  # by its content, wherever the file is
        order = hashlib.sha256(json.dumps(plan.classes).encode()).hexdigest()[:6]
        name = "numbers" if lists_numbers(settings.class_order) else Path(settings.class_order).name
        values["class_order"] = f"{name} {order}"
    return values


def _code(plans: list[Plan]) -> dict[str, str]:
    code: dict[str, str] = {}
    for plan in plans:
        for file, text in plan.code.items():
            add_file(code, file, text)
    return code
