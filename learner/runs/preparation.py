"""From a user's data and settings to a job: start a new run, or make sure that the folder holds this one."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path

from ...memory import InputError
from ...memory.errors import name_some
from ...memory.index import fingerprint
from ...memory.records import Ids
from ..catalogue import BUILT_IN
from ..progress import Observer
from ..settings import PLACE, REVISION, UNRECORDED, Settings, flag
from .class_order import divide_into_tasks
from .data import Data
from .folder import Manifest, RunFolder
from .parent import Parent
from .plan import Plan, make_plan
from .plugins import IMPORTS, changed_files, digests


@dataclass(frozen=True)
class Job:
    """A run that is ready to go, as its driver sees it. With a `parent`, it starts from that run's `exemplars`."""

    data: str
    store: Path
    fingerprint: str
    folder: RunFolder
    manifest: Manifest
    plan: Plan
    parent: Parent | None = None
    exemplars: dict[str, Ids] = field(default_factory=dict)


def prepare(
    data: Data,
    folder: RunFolder,
    settings: Settings,
    cores: int,
    fresh: bool,
    observer: Observer,
    start_from: Path | None = None,
) -> Job:
    """Nothing of an earlier run is touched until the new one is known to be sound. The folder must be locked."""
    folder.require_own_files()
    manifest = None if fresh else folder.read_manifest()
    given_parameters = settings.params  # those of a parent may belong to a part that is now replaced
    if parent := Parent.find(start_from, folder, manifest):
        settings, tasks = parent.continued(settings, data.fingerprints)
    else:
        settings = settings.for_classes(len(data.fingerprints))
        tasks = divide_into_tasks(data.fingerprints, settings)
    if manifest:
        folder.require_same(data.difference(manifest, folder.store))
        settings = settings.model_copy(update={"threads": settings.threads or manifest.settings["threads"]})

    with data.resolved_store(folder, bool(manifest), observer) as resolved:
        earlier, run = manifest or (parent and parent.manifest), manifest.run if manifest else secrets.token_hex(16)
        plan = make_plan(run, settings, tasks, resolved.classes, cores, earlier.revision if earlier else REVISION)
        exemplars = {}
        if parent:
            plan = replace(plan, inherited=len(parent.tasks))
            parent.require_same_model(plan)
            exemplars = parent.exemplars(plan, resolved.classes)
        require_sound([plan], given_parameters)
        if manifest:
            folder.require_same(
                _settings_difference(manifest, settings, plan) or _code_difference(manifest.code, plan.code)
            )
        else:
            manifest = new_manifest(data, plan, resolved.notes, parent)
            folder.start(manifest, resolved.keep_store)
    expected = fingerprint(resolved.classes, plan.classes)
    return Job(data.name, resolved.store, expected, folder, manifest, plan, parent, exemplars)


def new_manifest(data: Data, plan: Plan, notes: list[str], parent: Parent | None = None) -> Manifest:
    if parent:
        notes = [*notes, f"Up to task {plan.inherited}, the figures are those of {parent.folder.path.resolve().name}."]
    if plan.unscored:
        notes = [*notes, f"Not in the accuracies, for lack of images to score on: class {name_some(plan.unscored)}"]
    if len(plan.tasks[0]) == 1:
        notes = [
            *notes,
            "The first task has one class, which can't be told from anything. Its score raises the average.",
        ]
    return Manifest(
        run=plan.run,
        scoring_key=secrets.token_hex(16),
        settings=plan.settings.model_dump(mode="json"),
        tasks=plan.tasks,
        data=data.fingerprints,
        own_store=data.is_source,
        code=digests(plan.code),
        revision=plan.revision,
        notes=notes,
        files=plan.files,
        parent=parent.run if parent else "",
        inherited=plan.inherited,
    )


def require_sound(plans: Sequence[Plan], parameters: Iterable[str]) -> None:
    """Whatever can be known of the plans without training."""
    if unused := [name for name in parameters if not any(name in plan.settings.params for plan in plans)]:
        raise InputError(f"no method, update policy, strategy or backbone here has the parameter {name_some(unused)}")
    if any(plan.compared and not plan.exemplars_after(len(plan.tasks) - 1) for plan in plans):
        raise InputError("--compare fits its learners on the exemplars, so it needs at least one of every class")
    if any(plan.settings.tensorboard for plan in plans) and not find_spec("tensorboard"):
        raise InputError("--tensorboard needs its package: pip install tensorboard")
    if any(plan.settings.device == "cuda" and not plan.settings.address for plan in plans):
        from ..models.hardware import Hardware  # otherwise the driver has no need of torch

        Hardware.find("cuda")
    for kind in BUILT_IN:
        distinct = {
            repr((getattr(p.settings, kind), p.parts.parameters(kind), p.image_size, p.settings.recipe)): p
            for p in plans
        }
        for plan in distinct.values():
            plan.parts.try_out(kind)


def _code_difference(before: Mapping[str, str], code: Mapping[str, str]) -> str:
    return "; ".join(
        f"{file} has changed" + (", or a module that it imports" if IMPORTS in code[file] else "")
        for file in changed_files(before, code)
    )


def _settings_difference(manifest: Manifest, given: Settings, plan: Plan) -> str:
    now, before = plan.settings.model_dump(mode="json"), UNRECORDED | manifest.settings
    for name in now.keys() - before.keys():  # the setting is newer than the run, which had its default
        default = Settings.model_fields[name].default
        before[name] = now[name] if getattr(given, name) == default else default
    changes = [
        f"{flag(name)} was {str(before[name]).lower()} and is now {str(now[name]).lower()}"
        for name in now
        if name not in {*PLACE, "class_order"} and now[name] != before[name]  # the order is compared by content
    ]
    return "; ".join(changes) or ("" if plan.tasks == manifest.tasks else "the class order differs")
