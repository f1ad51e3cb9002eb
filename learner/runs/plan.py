"""What a run will do: its settings with every default filled in, and its classes task by task."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from statistics import fmean, median
from typing import Any

from ...memory import ClassIndex, InputError, Rules
from ...memory.decoding import Framing
from ...memory.errors import name_some
from ...memory.records import LARGEST_RAW_AREA
from ..catalogue import BACKBONES, BUILT_IN, METHODS, PRETRAINED_SIZE, is_plug_in
from ..inference.backbone_file import weights_digest
from ..recipes import RECIPES
from ..settings import REVISION, Settings
from .parts import Parts
from .plugins import literal, plug_in_file, read_plug_in

MOST_DEFAULT_THREADS = 16  # a batch of small images has no work for more
SMALLEST_DEFAULT_SIZE = 32
MOST_DECODED_BYTES = 400_000_000  # a learner holds them two or three times over


@dataclass(frozen=True)
class Plan:
    """All that a learner is told. `threads` is the setting, unless this machine has fewer cores.

    `code` has the text of the user's own files by name, and the digest of a backbone's folder. `files` has where those
    files are. The first `inherited` tasks were learned by another run, from which this one goes on.
    """

    settings: Settings
    tasks: list[list[str]]
    threads: int
    run: str = ""
    sizes: dict[str, int] = field(default_factory=dict)
    unscored: list[str] = field(default_factory=list)
    code: dict[str, str] = field(default_factory=dict)
    revision: int = REVISION
    files: dict[str, str] = field(default_factory=dict)
    inherited: int = 0

    @property
    def classes(self) -> list[str]:
        return self.classes_after(len(self.tasks) - 1)

    def classes_after(self, task: int) -> list[str]:
        return [name for names in self.tasks[: task + 1] for name in names]

    def sizes_after(self, task: int) -> dict[str, int]:
        """The number of training images of each class so far, in the order taught."""
        return {name: self.sizes[name] for name in self.classes_after(task)}

    def exemplars_after(self, task: int) -> int:
        """How many of each class the working memory may hold."""
        total = self.settings.total_exemplars
        return self.settings.exemplars if total is None else total // len(self.classes_after(task))

    def train_images(self, task: int) -> int:
        """For showing progress. A method may reserve a few, and a user's own policy may split in its own way."""
        if self.settings.frozen:
            return sum(self.sizes[name] for name in self.tasks[task])
        budget = self.exemplars_after(max(task - 1, 0))
        share = 2 if self.settings.update in ("recall", "repair", "stream") else 1
        replayed = sum(ceil(min(self.sizes[name], budget) / share) for name in self.classes_after(task - 1))
        return self.settings.epochs_of(task) * (replayed + sum(self.sizes[name] for name in self.tasks[task]))

    def train_images_from(self, first: int) -> int:
        """Those of this task and all later ones."""
        return sum(map(self.train_images, range(first, len(self.tasks))))

    def decodes_late(self, task: int) -> bool:
        """Whether the task's images stay compressed, and are decoded batch by batch. That changes no result."""
        # Resized crops need the stored images, and frozen features are looked up by them.
        if self.settings.resized_crop is not None or self.settings.frozen:
            return True
        budget = self.exemplars_after(max(task - 1, 0))
        images = sum(self.sizes[name] for name in self.tasks[task])
        images += sum(min(self.sizes[name], budget) for name in self.classes_after(task - 1))
        return self.image_size**2 > LARGEST_RAW_AREA and 3 * self.image_size**2 * images > MOST_DECODED_BYTES

    def streams(self, task: int) -> bool:
        return task > 0 and self.settings.update == "stream"

    def repairs(self, task: int) -> bool:
        return task > 0 and self.settings.update == "repair"

    def trains_on_draws(self, task: int) -> bool:
        """Then the draws are part of the training, and each run must make its own."""
        return self.streams(task) or self.repairs(task)

    @property
    def compared(self) -> list[str]:
        return self.settings.compare.split(",") if self.settings.compare else []

    @property
    def parts(self) -> Parts:
        return Parts(self.settings, self.code)

    @property
    def image_size(self) -> int:
        assert self.settings.image_size
        return self.settings.image_size

    @property
    def framing(self) -> Framing:
        assert self.settings.framing
        return self.settings.framing

    @property
    def rules(self) -> Rules:
        given, most = self.settings, self.exemplars_after(0)
        return Rules(self.tasks, most, given.seed, given.access_limit, given.sample_budget, given.validation)


def make_plan(
    run: str,
    given: Settings,
    tasks: list[list[str]],
    classes: Mapping[str, ClassIndex],
    cores: int,
    revision: int = REVISION,
) -> Plan:
    """Parameters that no part takes are left out of the plan's settings."""
    code: dict[str, str] = {}
    if given.fine_tune and given.recipe != "pretrained":
        raise InputError("--fine-tune goes with --recipe pretrained")
    settings = _with_method(given.with_recipe(), code)
    assert settings.backbone and settings.batch_size and settings.epochs
    divided = {name: index.divide(settings.validation) for name, index in classes.items()}
    sizes = {name: len(training) for name, (training, _) in divided.items()}
    if empty := [name for task in tasks for name in task if not sizes.get(name)]:
        raise InputError(
            f"no readable training images of class {name_some(empty)}: add some, or leave it out with --exclude"
        )
    unscored = [name for name in classes if not len(divided[name][1] if settings.validation else classes[name].test)]
    if set(tasks[0]) <= set(unscored):
        raise InputError(f"the first task has no images to score on: add some to class {name_some(tasks[0])}")

    # By new images alone, so that methods which are compared get the same epochs.
    steps = fmean(ceil(sum(sizes[name] for name in task) / settings.batch_size) for task in tasks)
    least_epochs = 1 if given.epochs else ceil(RECIPES[settings.recipe].least_steps / steps)
    smallest, largest = _image_sizes(settings.recipe, settings.backbone)
    side = 8 * round(median(index.side for index in classes.values()) / 8)
    if not settings.address:  # the workers share this machine
        cores = max(1, cores // settings.workers)
    threads = settings.threads or min(cores, MOST_DEFAULT_THREADS)
    taken = [parameter for kind in BUILT_IN for parameter in Parts(settings, code).parameters(kind).items()]
    as_text = {name for name, value in taken if isinstance(value, str)}
    settings = settings.model_copy(
        update={
            "epochs": max(settings.epochs, least_epochs),
            "first_epochs": given.first_epochs or max(settings.epochs_of(0), least_epochs),
            "image_size": settings.image_size or min(max(side, smallest), largest),
            "framing": settings.framing or ("whole" if revision > 1 else "crop"),
            "threads": threads,
            "params": {
                name: value if name in as_text else literal(value)
                for name, value in given.params.items()
                if name in dict(taken)
            },
        }
    )
    # A cluster may yet grow a larger node, and fewer threads would give other numbers.
    threads = threads if settings.address else min(threads, cores)
    plug_ins = (name for name in (getattr(given, kind) or "" for kind in BUILT_IN) if is_plug_in(name))
    files = {path.name: str(path.absolute()) for path in map(plug_in_file, plug_ins)}
    return Plan(settings, tasks, threads, run, sizes, unscored, code, revision, files)


def _with_method(settings: Settings, code: dict[str, str]) -> Settings:
    """With the user's files read into `code`, and what the method decides filled in."""
    names = {kind: getattr(settings, kind) for kind in BUILT_IN}
    changes: dict[str, Any] = {kind: read_plug_in(name, code) for kind, name in names.items() if is_plug_in(name)}
    if settings.recipe == "pretrained" and Path(names["backbone"]).is_dir():  # workers have other working directories
        changes["backbone"] = str(Path(names["backbone"]).resolve())
        code[changes["backbone"]] = weights_digest(changes["backbone"])
    method = METHODS.get(settings.method)
    if method and method.exemplars is not None:
        changes |= {"update": "none", "exemplars": method.exemplars, "total_exemplars": None}
    elif settings.frozen:  # nothing is forgotten, so there is nothing to repair
        changes["update"] = "none"
    elif settings.update == "own":
        own = method.update if method else Parts(settings.model_copy(update=changes), code).own_update()
        if own not in BUILT_IN["update"]:
            raise InputError(f"the `update` of {settings.method} must be one of {name_some(BUILT_IN['update'])}")
        changes["update"] = own
    return settings.model_copy(update=changes)


def _image_sizes(recipe: str, backbone: str) -> tuple[int, int]:
    """The range that the data's own size is kept within, by default."""
    if recipe == "pretrained":
        return PRETRAINED_SIZE, PRETRAINED_SIZE
    if backbone in BACKBONES or is_plug_in(backbone):
        return BACKBONES.get(backbone, (16, 224))
    from ..models.other_backbones import timm_image_size

    return SMALLEST_DEFAULT_SIZE, timm_image_size(backbone)
