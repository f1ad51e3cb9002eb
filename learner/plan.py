"""What a run will do: its settings with every default filled in, and its classes task by task."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil
from statistics import fmean, median

from ..memory import ClassIndex, InputError, Rules
from ..memory.errors import name_some
from .recipes import RECIPES
from .settings import Settings

MOST_DEFAULT_THREADS = 16  # a batch of small images has no work for more
DEFAULT_IMAGE_SIZES = {"convnet": (16, 64), "resnet32": (32, 32)}


@dataclass(frozen=True)
class Plan:
    """All that a learner is told. `threads` is the setting, unless this machine has fewer cores."""

    run: str
    settings: Settings
    tasks: list[list[str]]
    threads: int
    train_images: list[int]
    unscored: list[str]

    @property
    def classes(self) -> list[str]:
        return self.classes_after(len(self.tasks) - 1)

    def classes_after(self, task: int) -> list[str]:
        return [name for names in self.tasks[: task + 1] for name in names]

    @property
    def backbone(self) -> str:
        assert self.settings.backbone
        return self.settings.backbone

    @property
    def image_size(self) -> int:
        assert self.settings.image_size
        return self.settings.image_size

    @property
    def flip_average(self) -> bool:
        return bool(self.settings.flip_average) and self.settings.augment == "crop-flip"

    @property
    def rules(self) -> Rules:
        given = self.settings
        return Rules(self.tasks, given.exemplars, given.seed, given.access_limit, given.sample_budget, given.validation)


def allowed_cores() -> int:
    """The cores that this process may use, after its affinity and its container's quota."""
    from joblib import cpu_count

    return cpu_count()


def make_plan(run: str, given: Settings, tasks: list[list[str]], classes: Mapping[str, ClassIndex], cores: int) -> Plan:
    settings = given.with_recipe()
    assert settings.backbone and settings.batch_size and settings.epochs
    divided = {name: index.divide(settings.validation) for name, index in classes.items()}
    sizes = {name: len(training) for name, (training, _) in divided.items()}
    if empty := [name for task in tasks for name in task if not sizes.get(name)]:
        raise InputError(
            f"no readable training images of class {name_some(empty)}: add some, or remove its folders from every split"
        )
    unscored = [name for name in classes if not len(divided[name][1] if settings.validation else classes[name].test)]
    if set(tasks[0]) <= set(unscored):
        raise InputError(f"the first task has no images to score on: add some to class {name_some(tasks[0])}")

    epoch_sizes = _epoch_sizes(tasks, sizes, settings)
    steps = fmean(ceil(size / settings.batch_size) for size in epoch_sizes)
    least_epochs = 1 if given.epochs else ceil(RECIPES[settings.recipe].least_steps / steps)
    smallest, largest = DEFAULT_IMAGE_SIZES[settings.backbone]
    side = 8 * round(median(index.side for index in classes.values()) / 8)
    threads = settings.threads or min(cores, MOST_DEFAULT_THREADS)
    settings = settings.model_copy(
        update={
            "epochs": max(settings.epochs, least_epochs),
            "first_epochs": given.first_epochs or max(settings.epochs_of(0), least_epochs),
            "image_size": settings.image_size or min(max(side, smallest), largest),
            "threads": threads,
        }
    )
    train_images = [settings.epochs_of(task) * size for task, size in enumerate(epoch_sizes)]
    return Plan(run, settings, tasks, min(threads, cores), train_images, unscored)


def _epoch_sizes(tasks: list[list[str]], sizes: Mapping[str, int], settings: Settings) -> list[int]:
    epoch_sizes, replayed = [], 0
    for task in tasks:
        epoch_sizes.append(replayed + sum(sizes[name] for name in task))
        kept = [min(sizes[name], settings.exemplars) for name in task]
        replayed += sum(ceil(count / 2) if settings.update == "recall" else count for count in kept)
    return epoch_sizes
