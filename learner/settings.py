"""The settings of a run: at once its flags, its TOML file and the record in its results."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator, model_validator

from ..memory import InputError
from .catalogue import ALL_IMAGES, BACKBONES, BUILT_IN, CATEGORY_LEARNERS, METHODS, is_plug_in
from .recipes import RECIPES, SGD

# Raised when the same settings come to train in another way. A run or a sweep keeps the one that it began with.
# 2: images are whole by default, and weight decay reaches linear layers.
REVISION = 2


class Role(Enum):
    """What a setting affects. One without a role counts in every hash and comparison, which is always safe."""

    TRAINING = auto()  # has no effect on a frozen backbone
    SWAPS = auto()  # has no effect without an update policy, and none on training unless that trains on draws
    OLD_CLASSES = auto()  # has no effect on the first task's training
    INDIRECT = auto()  # reaches training only through other inputs of its hash, or not at all
    MODEL = auto()  # can't change when a run goes on from another
    PLACE = auto()  # where a run executes or logs, which may change between attempts


@dataclass(frozen=True)
class Added:
    """Marks a setting that is newer than release 0.1. Folders that don't record it had the value `was`."""

    was: Any


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    method: Annotated[str, Role.TRAINING, Role.MODEL] = Field(
        "amu", description=f"{', '.join(METHODS)}, or FILE.py:NAME."
    )
    update: Annotated[str, Role.TRAINING, Role.OLD_CLASSES] = "own"
    """`recall` checks old classes after training and swaps the forgotten ones; `repair` does so early in training;
    `stream` refreshes the exemplars all through it; `none` trains on all and keeps them. Also the method's `own`, or
    FILE.py:NAME."""
    strategy: Annotated[str, Role.SWAPS] = "random"
    """How a swap chooses: random, herding, testing, kmeans, gng, nearest, or FILE.py:NAME."""
    params: Annotated[dict[str, Any], Role.INDIRECT] = {}
    """Parameters of the method, update policy, strategy or backbone, as --params.NAME VALUE."""
    recipe: Annotated[Literal["fast", "best", "paper", "pretrained"], Role.INDIRECT, Role.MODEL] = "fast"
    """Backbone, optimiser and schedule. Each part is also a setting of its own."""
    fine_tune: Annotated[bool, Role.INDIRECT, Role.MODEL] = False
    """With the `pretrained` recipe, train the backbone too. Otherwise it is frozen, and only a classifier is fitted."""
    tasks: Annotated[int, Role.INDIRECT] = Field(10, ge=1)
    """How many tasks the classes are divided into. Data of under ten classes gets two classes a task by default."""
    first_task: Annotated[int | None, Role.INDIRECT] = Field(None, ge=1)
    """Classes in the first task. Default: as many as in the others."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Fixes the class order and every other random choice."""
    class_order: Annotated[str | None, Role.INDIRECT] = None
    """The order to teach the classes in: a text file of all their names or numbers, or numbers such as 2,0,1."""
    exemplars: Annotated[int, Role.OLD_CLASSES] = Field(50, ge=0, le=ALL_IMAGES)
    """Images of each old class in the working memory."""
    total_exemplars: Annotated[int | None, Role.OLD_CLASSES] = Field(None, ge=0, lt=2**31)
    """A fixed working memory, divided among the classes so far, in place of --exemplars."""
    threshold: Annotated[float, Role.SWAPS] = Field(0.7, ge=0, le=1)
    """A class whose checked recall is below this is swapped."""
    access_limit: Annotated[int | None, Role.SWAPS] = Field(None, ge=0, lt=2**63)
    """Most classes drawn from the long-term memory in one task. Default: none."""
    sample_budget: Annotated[int | None, Role.SWAPS] = Field(None, ge=0, lt=2**63)
    """Most samples drawn from the long-term memory in one task. Default: none."""
    validation: Annotated[float | None, Role.MODEL] = Field(None, gt=0, lt=1)
    """Score on this share of the training images in place of the test images, for tuning."""
    compare: Annotated[str | None, Role.INDIRECT, Role.MODEL] = None
    """Also score these on each task's frozen features, fitted on the exemplars: any of clvq,clvq-margin,slp,svm."""
    image_size: Annotated[int | None, Role.MODEL] = Field(None, ge=16, le=512)
    """Side in pixels that images are scaled to. Default: from the data and the backbone."""
    framing: Annotated[Literal["whole", "crop"] | None, Role.MODEL, Added(was="crop")] = None
    """`whole` squeezes all of an image into the square, and `crop` keeps its centre. Default: whole."""
    augment: Literal["crop-flip", "crop", "none"] = "crop-flip"
    """Random shifts and mirroring of training images."""
    resized_crop: Annotated[float | None, Role.TRAINING, Added(was=None)] = Field(None, ge=0.01, le=1)
    """In place of shifts, train on random parts of the stored images, with at least this share of their area."""
    colour: Annotated[float, Role.TRAINING, Added(was=0.0)] = Field(0.0, ge=0, le=1)
    """Largest random change of a training image's brightness, contrast and saturation, such as 0.25."""
    cutout: Annotated[float, Role.TRAINING, Added(was=0.0)] = Field(0.0, ge=0, le=1)
    """Side of a random square that is blanked in each training image, as a share of the image's side."""
    cutmix: Annotated[float, Role.TRAINING, Added(was=0.0)] = Field(0.0, ge=0, le=1)
    """Share of the batches in which each image gets a patch, and that much of the label, of another."""

    backbone: Annotated[str | None, Role.MODEL] = Field(
        None,
        description=f"{', '.join(BACKBONES)}, a timm model such as resnet18, or FILE.py:NAME. For the `pretrained` "
        "recipe, a timm model or its folder. Default: the recipe's.",
    )
    head: Annotated[Literal["normalised", "linear"] | None, Role.TRAINING, Role.MODEL, Added(was=None)] = None
    """The classifier: weight vectors of unit length, or a plain linear layer. Default: the method's."""
    optimizer: Annotated[Literal["muon", "adam", "sgd"] | None, Role.TRAINING] = None
    """`sgd` has a momentum of 0.9, and its own defaults for the rate and the decay. Default: the recipe's."""
    schedule: Annotated[Literal["linear", "cosine", "step"], Role.TRAINING, Added(was="linear")] = "linear"
    """How the rate falls: to zero along a line or a cosine, or tenfold after half and after three quarters."""
    epochs: Annotated[int | None, Role.TRAINING, Role.INDIRECT] = Field(None, ge=1, le=100_000)
    """Passes over each task's images. Default: the recipe's."""
    first_epochs: Annotated[int | None, Role.TRAINING, Role.INDIRECT] = Field(None, ge=1, le=100_000)
    """Passes over the first task's images. Default: --epochs if that is given, else the recipe's."""
    batch_size: Annotated[int | None, Role.TRAINING] = Field(None, ge=2, le=65_536)
    """Default: the recipe's."""
    learning_rate: Annotated[float | None, Role.TRAINING] = Field(None, gt=0)
    """The peak rate. Default: the recipe's."""
    weight_decay: Annotated[float | None, Role.TRAINING] = Field(None, ge=0)
    """Decoupled from the gradient, except with `sgd`. Default: the recipe's."""
    warmup: Annotated[float | None, Role.TRAINING] = Field(None, ge=0, lt=1)
    """Share of a task's steps over which the rate rises to its peak. Default: the recipe's."""
    hold: Annotated[float | None, Role.TRAINING] = Field(None, ge=0, lt=1)
    """Share of a task's steps before the rate starts to fall. Default: the recipe's."""
    shift: Annotated[float | None, Role.TRAINING] = Field(None, ge=0, le=0.5)
    """Largest shift of a random crop, as a share of the image's side. Default: the recipe's."""
    flip_average: bool | None = None
    """Score images and class means together with their mirror images, if training flips. Default: the recipe's."""

    data_parallel: Annotated[int, Role.TRAINING, Added(was=1)] = Field(1, ge=1, le=64)
    """How many workers share each batch. Each has a GPU of its own, or else --threads cores."""
    tensorboard: Annotated[bool, Role.PLACE, Role.INDIRECT] = False
    """Also write losses and accuracies as TensorBoard events. Needs the `tensorboard` extra."""
    cuda_graphs: Annotated[bool, Role.PLACE, Role.INDIRECT] = True
    """On a GPU, record a training step and replay it, where the method and the backbone allow that."""
    threads: Annotated[int | None, Role.INDIRECT] = Field(None, ge=1)
    """The learner's compute threads. Default: the cores that this process may use, up to 16."""
    device: Annotated[Literal["auto", "cpu", "cuda"], Role.PLACE] = "auto"
    """`auto` takes CUDA if there is one."""
    address: Annotated[str | None, Role.PLACE, Role.INDIRECT] = None
    """The Ray cluster to run on, as HOST:PORT or `auto`. Default: a private Ray on this machine."""
    in_process: Annotated[bool, Role.PLACE, Role.INDIRECT] = False
    """Run in this process, without Ray."""

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Take dashes for underscores, any letter case, and the word 'none' for no limit."""
        values = {}
        for key, value in given.items():
            name = field_name(key)
            if name in values:
                raise ValueError(f"{flag(name)} is given twice")
            if isinstance(value, str) and name not in ("class_order", "address", "backbone") and not is_plug_in(value):
                value = value.strip().lower()
                if value == "none" and name in cls.model_fields and cls.model_fields[name].default is None:
                    value = None
            if name == "class_order":
                value = _class_order_as_text(value)
            if name == "backbone" and isinstance(value, str) and not (is_plug_in(value) or Path(value).is_dir()):
                value = value.strip().lower()
            values[name] = value
        return values

    @field_validator("method", "update", "strategy")
    @classmethod
    def _known(cls, name: str, info: ValidationInfo) -> str:
        names = list(BUILT_IN[str(info.field_name)])
        if info.field_name == "update":
            names.append("own")
        if name not in names and not is_plug_in(name):
            raise ValueError(f"give {', '.join(names)}, or FILE.py:NAME")
        return name

    @field_validator("compare", mode="before")
    @classmethod
    def _learners(cls, given: Any) -> str | None:
        names = given if isinstance(given, list | tuple) else str(given or "").replace(",", " ").split()
        if set(map(str, names)) - set(CATEGORY_LEARNERS):
            raise ValueError(f"give some of {','.join(CATEGORY_LEARNERS)}")
        return ",".join(name for name in CATEGORY_LEARNERS if name in names) or None

    @field_validator("params")
    @classmethod
    def _typed(cls, params: dict[str, Any]) -> dict[str, Any]:
        """NumPy's numbers are not JSON. Text stays text until the parameter's type is known."""
        return {name.replace("-", "_"): v.tolist() if hasattr(v, "tolist") else v for name, v in params.items()}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.recipe == "pretrained" and is_plug_in(self.backbone or ""):
            raise ValueError("--recipe pretrained takes a timm model or its folder as --backbone")
        if self.address and self.in_process:
            raise ValueError("--in-process runs without Ray, so it can't go with --address")
        if self.data_parallel > 1 and self.in_process:
            raise ValueError("--in-process runs without Ray, so it can't go with --data-parallel")
        return self

    @classmethod
    def checked(cls, values: Mapping[str, Any], where: str = "") -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(where + explain(error)) from error

    @property
    def frozen(self) -> bool:
        return self.recipe == "pretrained" and not self.fine_tune

    @property
    def workers(self) -> int:
        """How many train one model together."""
        return 1 if self.frozen else self.data_parallel

    @property
    def averages_flips(self) -> bool:
        return bool(self.flip_average) and self.augment == "crop-flip"

    def epochs_of(self, task: int) -> int:
        epochs = self.epochs if task else self.first_epochs
        assert epochs, "the recipe has not been applied"
        return epochs

    def overridden_by(self, other: "Settings") -> Self:
        given = self.model_dump(exclude_unset=True) | other.model_dump(exclude_unset=True)
        return self.checked(given | {"params": self.params | other.params})

    def inactive_settings(self) -> set[str]:
        """The settings that have no effect, given the others. The method's own update must have been filled in."""
        inactive = with_role(Role.TRAINING) if self.frozen else set()
        if self.recipe != "pretrained":
            inactive.add("fine_tune")
        if self.update == "none":
            inactive |= with_role(Role.SWAPS)
        if self.update == "stream":
            inactive |= {"threshold", "strategy"}
        if 0 in (self.access_limit, self.sample_budget):
            inactive.add("strategy")
        if self.total_exemplars is not None:
            inactive.add("exemplars")
        if self.method in METHODS and METHODS[self.method].exemplars is not None:
            inactive |= {"update", "exemplars", "total_exemplars"}
        if self.augment != "crop-flip":
            inactive.add("flip_average")
        if self.schedule == "step":
            inactive.add("hold")
        if self.augment == "none" or self.resized_crop is not None:
            inactive.add("shift")
        return inactive

    def for_classes(self, count: int) -> Self:
        """These settings, with fewer tasks if their number was not given and the data has too few classes for it."""
        if "tasks" in self.model_fields_set or count >= self.tasks:
            return self
        tasks = 1 + (count - self.first_task + 1) // 2 if self.first_task else (count + 1) // 2
        return self.model_copy(update={"tasks": max(1, tasks)})

    def with_recipe(self) -> Self:
        """These settings, with the recipe's values wherever none was given."""
        recipe = dict(RECIPES[self.recipe].settings)
        if self.epochs:
            recipe["first_epochs"] = self.epochs
        if self.optimizer == "sgd":
            recipe |= SGD["pretrained" if self.recipe == "pretrained" else "from scratch"]
        return self.model_copy(update={name: value for name, value in recipe.items() if getattr(self, name) is None})


def with_role(role: Role) -> set[str]:
    """The names of the settings that have this role."""
    return {name for name, field in Settings.model_fields.items() if role in field.metadata}


PLACE = with_role(Role.PLACE)
UNRECORDED = {
    name: mark.was
    for name, field in Settings.model_fields.items()
    for mark in field.metadata
    if isinstance(mark, Added)
}


def lists_numbers(class_order: str) -> bool:
    """Whether a class order is given as its numbers, and not as a file."""
    return bool(re.fullmatch(r"\s*[\[(]?\s*\d+([\s,;]+\d+)+[\s,;]*[\])]?\s*", class_order))


def _class_order_as_text(given: Any) -> str | None:
    if isinstance(given, Iterable) and not isinstance(given, str):
        if not lists_numbers(text := ",".join(map(str, given))):
            raise ValueError("--class-order takes a list of numbers, or a file: put names in a file")
        return text
    return None if str(given).strip().lower() == "none" else str(given)


def field_name(typed: str) -> str:
    return typed.strip().lstrip("-").lower().replace("-", "_")


def without_unrecorded(settings: dict[str, Any]) -> dict[str, Any]:
    """As a release that lacked the newer settings would have recorded the same work, so that its hash is the same."""
    return {name: value for name, value in settings.items() if UNRECORDED.get(name, ...) != value}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def explain(error: ValidationError) -> str:
    """The first problem with some settings, in one line."""
    problem = error.errors()[0]
    reason = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return reason
    name = flag(str(problem["loc"][0]))
    if problem["type"] == "extra_forbidden":
        return f"there is no setting {name}; 'amu run --help' lists them"
    return f"{name} can't be {problem['input']!r}: {reason[0].lower()}{reason[1:]}"
