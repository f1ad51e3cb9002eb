"""The run that another goes on from: its settings, its tasks so far, and its working memory."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Self

import numpy as np

from ...evaluation import TaskResult
from ...memory import ClassIndex, InputError
from ...memory.errors import name_some
from ...memory.records import Ids
from ..catalogue import BUILT_IN, is_plug_in
from ..settings import PLACE, Role, Settings, flag, with_role
from .class_order import order_of
from .folder import Manifest, RunFolder, learned_ids
from .plan import Plan
from .plugins import changed_files, read_plug_in


@dataclass(frozen=True)
class Parent:
    """`run` is its id, and `results` are those of the tasks that are taken over.

    Once the new run has copied these, `folder` and `manifest` are the new run's own.
    """

    run: str
    folder: RunFolder
    manifest: Manifest
    results: list[TaskResult]

    @classmethod
    def find(cls, start_from: Path | None, out: RunFolder, begun: Manifest | None) -> Self | None:
        """The parent of the run in `out`, whose manifest is `begun` if it is being resumed. None if it has none."""
        if start_from and start_from.resolve() == out.path.resolve():
            raise InputError("--from and --out are the same folder: give --out a new one")
        folder = RunFolder(start_from) if start_from else None
        manifest = folder.read_manifest() if folder else None
        if begun and folder and (not begun.parent or (manifest and manifest.run != begun.parent)):
            out.require_same(f"it doesn't go on from {start_from}")
        if begun and begun.parent and (copied := out.read_results()):
            return cls(begun.parent, out, begun, copied.tasks[: begun.inherited])
        if not folder:
            if begun and begun.parent:
                raise InputError(f"the run in {out.path} goes on from another: give that with --from")
            return None
        if not manifest:
            raise InputError(f"--from needs a run's folder, and {start_from} has no run.json")
        if not ((results := folder.read_results()) and results.tasks):
            raise InputError(f"the run in {start_from} has not finished a task: repeat its command first")
        return cls(manifest.run, folder, manifest, results.tasks[: begun.inherited if begun else None])

    @property
    def tasks(self) -> list[list[str]]:
        return self.manifest.tasks[: len(self.results)]

    @property
    def classes(self) -> list[str]:
        return [name for task in self.tasks for name in task]

    def continued(self, given: Settings, classes: Collection[str]) -> tuple[Settings, list[list[str]]]:
        """The new run's settings, and all its tasks: the parent's, and then those of the other `classes`."""
        if lost := [name for name in self.classes if name not in classes]:
            raise InputError(f"the data lacks class {name_some(lost)}, which the earlier run learned: add its images")
        if not (new := set(classes) - set(self.classes)):
            raise InputError("the earlier run has learned every class of this data: add some with 'amu memory ingest'")
        if given.first_task:
            raise InputError("--first-task can't go with --from, as the first task is the earlier run's")
        count = given.tasks if "tasks" in given.model_fields_set else ceil(len(new) / len(self.tasks[-1]))
        if count > len(new):
            raise InputError(f"--tasks counts the new classes' tasks here: give --tasks {len(new)} or fewer")
        settings = self._settings(given).overridden_by(given)
        order = order_of(new, settings, known=self.classes)
        tasks = self.tasks + [[order[i] for i in task] for task in np.array_split(np.arange(len(order)), count)]
        return settings.model_copy(update={"tasks": len(tasks)}), tasks

    def require_same_model(self, plan: Plan) -> None:
        before, now = self.manifest.recorded_settings(), plan.settings
        for name in sorted(with_role(Role.MODEL)):
            if getattr(before, name) != getattr(now, name):
                was = getattr(before, name)
                earlier = "was made without it" if was is None else f"had {str(was).lower()}"
                raise InputError(f"{flag(name)} can't change with --from: the earlier run {earlier}")
        of_model = {now.method.rpartition(":")[0], str(now.backbone).rpartition(":")[0], now.backbone}
        if changed := [file for file in changed_files(self.manifest.code, plan.code) if file in of_model]:
            raise InputError(f"{name_some(changed)} has changed since the earlier run: restore it")

    def exemplars(self, plan: Plan, classes: Mapping[str, ClassIndex]) -> dict[str, Ids]:
        """Its last working memory, without the images that the new run can't train on."""
        last, validation = len(self.tasks) - 1, plan.settings.validation
        with self.folder.checkpoint_arrays(last) as arrays:
            kept = np.split(arrays.get_tensor("exemplar_ids"), arrays.get_tensor("exemplar_counts").cumsum()[:-1])
            learned = learned_ids(arrays)
        divided = {name: index.divide(validation) for name, index in classes.items()}
        scored = np.concatenate([divided[name][1] if validation else classes[name].test for name in classes])
        if leaked := int(np.isin(scored, learned).sum()):
            raise InputError(
                f"the earlier run trained on {leaked:,} of the images that this data scores on: "
                "add the new classes to that run's store with 'amu memory ingest', and give the store as the data"
            )
        most = plan.exemplars_after(last)
        return {name: ids[np.isin(ids, divided[name][0])][:most] for name, ids in zip(self.classes, kept, strict=True)}

    def _settings(self, given: Settings) -> Settings:
        """Those that the new run takes over."""
        values = self.manifest.recorded_settings().model_dump(exclude={*PLACE, "tasks", "class_order"})
        if "exemplars" in given.model_fields_set:
            del values["total_exemplars"]
        if given.optimizer and (given.optimizer == "sgd") != (values["optimizer"] == "sgd"):
            del values["learning_rate"], values["weight_decay"]  # they mean something else for SGD
        for kind in BUILT_IN:
            if kind not in given.model_fields_set and is_plug_in(values[kind]):
                values[kind] = self._located(kind, values[kind])
        return Settings.checked(values)

    def _located(self, kind: str, name: str) -> str:
        """A plug-in's name with its folder. Its code is run only if it is what the parent ran."""
        file, _, part = name.rpartition(":")
        path = Path(self.manifest.files.get(file, file))
        if not path.is_file():
            raise InputError(f"the earlier run's {file} is not at {path}: give it as {flag(kind)} FILE.py:{part}")
        code: dict[str, str] = {}
        read_plug_in(f"{path}:{part}", code)
        if changed_files(self.manifest.code, code):
            raise InputError(f"{path} has changed since the earlier run: restore it")
        return f"{path}:{part}"
