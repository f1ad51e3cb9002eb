"""From a user's data and settings to a job: start a new run, or make sure that the folder holds this one."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..memory import InputError
from ..memory.errors import name_some
from ..memory.index import fingerprint
from .catalogue import BUILT_IN
from .class_order import divide_into_tasks
from .data import Data
from .folder import Manifest, RunFolder
from .plan import Plan, make_plan
from .plugins import changed_files, digests
from .progress import Observer
from .settings import PLACE, Settings, flag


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
    tasks = divide_into_tasks(data.fingerprints, settings)
    manifest = None if fresh else folder.read_manifest()
    if manifest:
        folder.require_same(data.difference(manifest))
        settings = settings.model_copy(update={"threads": settings.threads or manifest.settings["threads"]})

    with data.stocked(folder, bool(manifest), observer) as stock:
        plan = make_plan(manifest.run if manifest else secrets.token_hex(16), settings, tasks, stock.classes, cores)
        require_sound([plan], settings.params)
        if manifest:
            folder.require_same(_settings_difference(manifest, plan) or _code_difference(manifest.code, plan.code))
        else:
            manifest = new_manifest(data, plan, stock.notes)
            folder.start(manifest, stock.keep_store)
    return Job(data.name, stock.store, fingerprint(stock.classes, plan.classes), folder, manifest, plan)


def new_manifest(data: Data, plan: Plan, notes: list[str]) -> Manifest:
    if plan.unscored:
        notes = [*notes, f"Not in the accuracies, for lack of images to score on: class {name_some(plan.unscored)}"]
    return Manifest(
        run=plan.run,
        scoring_key=secrets.token_hex(16),
        settings=plan.settings.model_dump(mode="json"),
        tasks=plan.tasks,
        data=data.fingerprints,
        own_store=data.is_source,
        code=digests(plan.code),
        notes=notes,
    )


def require_sound(plans: Sequence[Plan], parameters: Iterable[str]) -> None:
    """Whatever can be known of the plans without training."""
    if unused := [name for name in parameters if not any(name in plan.settings.params for plan in plans)]:
        raise InputError(f"no method, update policy, strategy or backbone here has the parameter {name_some(unused)}")
    if any(plan.compared and not plan.exemplars_after(len(plan.tasks) - 1) for plan in plans):
        raise InputError("--compare fits its learners on the exemplars, so it needs at least one of every class")
    if any(plan.settings.device == "cuda" and not plan.settings.address for plan in plans):
        from .hardware import require_cuda  # otherwise the driver has no need of torch

        require_cuda()
    for kind in BUILT_IN:
        distinct = {
            repr((getattr(p.settings, kind), p.parts.parameters(kind), p.image_size, p.settings.recipe)): p
            for p in plans
        }
        for plan in distinct.values():
            plan.parts.try_out(kind)


def _code_difference(before: Mapping[str, str], code: Mapping[str, str]) -> str:
    return "; ".join(f"{file} has changed" for file in changed_files(before, code))


def _settings_difference(manifest: Manifest, plan: Plan) -> str:
    now = plan.settings.model_dump(mode="json")
    changes = [
        f"{flag(name)} was {str(before).lower()} and is now {str(now[name]).lower()}"
        for name, before in manifest.settings.items()
        if name not in {*PLACE, "class_order"} and now[name] != before  # the order is compared by content
    ]
    return "; ".join(changes) or ("" if plan.tasks == manifest.tasks else "the class order differs")
